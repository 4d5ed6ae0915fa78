"""Finds the commit that Subduct was installed from. setup.py runs this file too, by its path."""

import os
import subprocess
from pathlib import Path

STAMP = "commit.txt"
"""The file in which a wheel keeps its commit, since it has no repository to ask."""
_CODE = ("bpf", "kernel", "userspace", "experiments/subduct_experiments", "setup.py")


def installed_commit() -> str | None:
    package = Path(__file__).resolve().parent
    if (package / STAMP).exists():
        return (package / STAMP).read_text() or None
    return commit_of(package.parents[1]) if package.parent.name == "experiments" else None


def commit_of(checkout: Path) -> str | None:
    """Returns None without git or a repository. Uncommitted changes to the code add ``-dirty``."""
    # git would go on to the folders above, and find a repository that is not Subduct's.
    if not (checkout / ".git").exists():
        return None
    try:
        commit = _git(checkout, "rev-parse", "HEAD")
        return f"{commit}-dirty" if _git(checkout, "status", "--porcelain", *_CODE) else commit
    except (OSError, subprocess.CalledProcessError):
        return None


def _git(checkout: Path, *arguments: str) -> str:
    # A bench runs as root, often in a user's checkout. The checkout is safe to trust, since the
    # bench's own code comes from it, but git must leave no file there that belongs to root.
    options = "-c", f"safe.directory={checkout}", "--no-optional-locks", "-C", str(checkout)
    # Under a git hook, these variables name the repository of the hook.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
    done = subprocess.run(
        ["git", *options, *arguments], capture_output=True, check=True, env=environment
    )
    return done.stdout.decode(errors="replace").strip()
