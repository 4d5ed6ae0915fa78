"""Describes a host and the code that it runs, so that runs of different code are never pooled."""

import functools
import hashlib
import os
import platform
import re
from collections.abc import Iterable, Mapping
from importlib import resources
from pathlib import Path

from subduct import __version__
from subduct_experiments.commit import installed_commit
from subduct_experiments.errors import RunError
from subduct_kernel.loader.source import Source

KEYS = ("commit", "bpf_hash", "build_hash")
GO_SETTINGS = ("GOGC", "GOMAXPROCS", "GOMEMLIMIT", "GODEBUG")  # nats-server inherits them.
_PACKAGES = ("subduct", "subduct_kernel", "subduct_experiments")


def describe() -> dict[str, str]:
    """Returns the hashes of the code that a broker would start with now, and any known commit."""
    programs = _files("subduct_kernel.bpf", ".c", ".h")
    modules = [file for package in _PACKAGES for file in _files(package, ".py", ".so")]
    # The programs' folder lies inside subduct_kernel in a wheel, but not in a checkout.
    modules = [(name, path) for name, path in modules if not name.startswith("subduct_kernel/bpf/")]
    code = {
        "bpf_hash": _hash(map(_read, programs)),
        "build_hash": _hash(map(_read, programs + modules)),
    }
    commit = _commit_of_build(code["build_hash"])
    return code | {"commit": commit} if commit else code


def bpf_hash(source: Source) -> str:
    """An unedited copy of the shipped source has the same hash as that."""
    return _hash((f"subduct_kernel.bpf/{name}", content) for name, content in source.files)


def describe_host() -> dict[str, str]:
    """Returns the keys of a run's environment that describe this machine and its code."""
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return {
        "kernel": platform.release(),
        "cpu": model[1] if model else platform.machine(),
        "cpus": str(os.cpu_count()),
        "python": platform.python_version(),
        **{name: os.environ[name] for name in GO_SETTINGS if name in os.environ},
        "subduct": __version__,
        **describe(),
    }


def code_keys_of(environment: Mapping[str, str]) -> dict[str, str]:
    return {key: environment[key] for key in KEYS if key in environment}


@functools.cache
def _commit_of_build(_build_hash: str) -> str | None:
    """The argument is only the cache's key, so that git is asked once for each build."""
    return installed_commit()


def _files(package: str, *suffixes: str) -> list[tuple[str, Path]]:
    """Returns each file with a name that is the same wherever the package is installed."""
    folder = Path(str(resources.files(package)))
    # An editor's lock files and drafts start with a dot.
    paths = (path for path in folder.rglob("[!.]*") if path.suffix in suffixes)
    return sorted((f"{package}/{path.relative_to(folder)}", path) for path in paths)


def _read(file: tuple[str, Path]) -> tuple[str, bytes]:
    name, path = file
    try:
        return name, path.read_bytes()
    except OSError as error:
        raise RunError(f"cannot read {path}, a part of Subduct: {error.strerror}") from None


def _hash(files: Iterable[tuple[str, bytes]]) -> str:
    digest = hashlib.sha256()
    for name, content in files:
        digest.update(f"{name!a} {len(content)}\n".encode() + content)
    return digest.hexdigest()[:16]
