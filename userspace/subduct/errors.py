"""The root of the errors that a user can act on."""

import os
import pwd


class SubductError(Exception):
    """A failure whose first line names the cause and, where there is one, the cure."""


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def cause_of(error: OSError) -> str:
    """Names the user who was refused, since under --run-as that is not who started the daemon."""
    if isinstance(error, PermissionError):
        return f"{error.strerror} to user {user_name(os.geteuid())}"
    return str(error.strerror)
