"""What the pages and the system account's events show of the JWTs of operator mode."""

import time

from subduct.config.settings import Settings, User
from subduct.server.base.protocol import omitempty
from subduct.server.monitoring.formats import Page


def user_jwt_fields(user: User | None) -> Page:
    """A bearer token is left out, since anyone who read it could log in with it."""
    if not (user and user.jwt):
        return {}
    token = user.jwt.token
    return omitempty(
        jwt=not user.jwt.is_bearer and token.text,
        issuer_key=token.issuer,
        name_tag=token.name,
        tags=list(token.tags),
    )


def account_jwt_fields(settings: Settings, name: str) -> Page:
    mode = settings.authorization.operator
    if not (mode and (claims := mode.accounts.get(name))):
        return {}
    token = claims.token
    return omitempty(
        expired=0 < token.expires < int(time.time()),
        jwt=token.text,
        issuer_key=token.issuer,
        name_tag=token.name,
        tags=list(token.tags),
    )


def operator_jwt_fields(settings: Settings) -> Page:
    mode = settings.authorization.operator
    return omitempty(trusted_operators_jwt=mode and [each.text for each in mode.operators])
