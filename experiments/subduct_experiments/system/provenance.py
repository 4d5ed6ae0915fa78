"""Says which code a host runs, so that runs of unlike code are never pooled."""

import functools
import hashlib
from collections.abc import Mapping
from importlib import resources
from pathlib import Path

from subduct_experiments.commit import installed_commit
from subduct_experiments.errors import RunError

KEYS = ("commit", "bpf_hash", "build_hash")
_PACKAGES = ("subduct", "subduct_kernel", "subduct_experiments")


def describe() -> dict[str, str]:
    """What a broker that started now would run. There is no ``commit`` if none is known."""
    programs = _files("subduct_kernel.bpf", ".c", ".h")
    modules = [file for package in _PACKAGES for file in _files(package, ".py", ".so")]
    code = {"bpf_hash": _hash(programs), "build_hash": _hash(programs + modules)}
    commit = _commit_of_build(code["build_hash"])
    return code | {"commit": commit} if commit else code


def code_in(environment: Mapping[str, str]) -> dict[str, str]:
    return {key: environment[key] for key in KEYS if key in environment}


@functools.cache
def _commit_of_build(_build_hash: str) -> str | None:
    """git is asked once for each build, and not before every run."""
    return installed_commit()


def _files(package: str, *suffixes: str) -> list[tuple[str, Path]]:
    """Each with a name that is the same wherever the package is installed."""
    folder = Path(str(resources.files(package)))
    # An editor's lock files and drafts start with a dot.
    paths = (path for path in folder.rglob("[!.]*") if path.suffix in suffixes)
    return sorted((f"{package}/{path.relative_to(folder)}", path) for path in paths)


def _hash(files: list[tuple[str, Path]]) -> str:
    digest = hashlib.sha256()
    for name, path in files:
        try:
            content = path.read_bytes()
        except OSError as error:
            raise RunError(f"cannot read {path}, a part of Subduct: {error.strerror}") from None
        digest.update(f"{name!a} {len(content)}\n".encode() + content)
    return digest.hexdigest()[:16]
