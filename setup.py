"""Gathers the packages from their folders, and compiles every .pyx file among them."""

import os
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

FOLDERS = {
    "subduct": "userspace",
    "subduct_kernel": "kernel",
    "subduct_experiments": "experiments",
    "subduct_spark": "spark",
}
DATA_FOLDERS = {
    "subduct_kernel.bpf": "bpf",
    "subduct_kernel.bpf.cut_through": "bpf/cut_through",
    "subduct_experiments.plans": "experiments/plans",
    "subduct_experiments.plans.published": "experiments/plans/published",
}
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "initializedcheck": False,
    "auto_pickle": False,
}
HEADERS = [
    *(f"bpf/{name}.h" for name in ("frame", "fence", "table", "stream")),
    *map(str, Path("userspace").rglob("*.h")),
]
COMPILER_FLAGS = [
    *("-O2", "-g0", "-fno-strict-aliasing"),
    # By default gcc leaves the cache lookup out of line, in the loop that every message passes.
    "--param=max-inline-insns-single=200",
    # Otherwise a change to one function can make its neighbour twice as slow.
    "-falign-functions=64",
]


class BuildKeepingModules(build_ext):
    """An editable install would compile all anew each time, in a temporary folder."""

    def run(self) -> None:
        self.parallel = os.cpu_count()  # As an option of setup(), an editable install drops it.
        if self.editable_mode:
            self.build_lib = f"build/lib.{self.plat_name}-{sys.implementation.cache_tag}"
        super().run()


class BuildWithCommit(build_py):
    """Each run is stored with its commit, and an installed copy has no repository to ask."""

    def run(self) -> None:
        super().run()
        if self.editable_mode:
            return
        module = runpy.run_path("experiments/subduct_experiments/commit.py")
        stamp = Path(self.build_lib, "subduct_experiments", module["STAMP"])
        stamp.write_text(module["commit_of"](Path.cwd()) or "")


def liburing_headers() -> str:
    spec = find_spec("liburing")
    if spec is None or spec.origin is None:
        raise SystemExit("the build needs python-liburing: run `make setup`")
    return str(Path(spec.origin).parent / "include")


def libraries_of(source: Path) -> list[str]:
    if source.parent.name == "tls":
        return ["ssl", "crypto"]
    return ["z"] if source.name == "websocket.pyx" else []


def extensions() -> list[Extension]:
    return [
        Extension(
            ".".join(source.relative_to(folder).with_suffix("").parts),
            [str(source)],
            include_dirs=["bpf", "userspace", liburing_headers()],
            depends=HEADERS,
            extra_compile_args=COMPILER_FLAGS,
            libraries=libraries_of(source),
        )
        for folder in FOLDERS.values()
        for source in sorted(Path(folder).rglob("*.pyx"))
    ]


setup(
    packages=[
        *(package for folder in FOLDERS.values() for package in find_packages(folder)),
        *DATA_FOLDERS,
    ],
    package_dir={name: f"{folder}/{name}" for name, folder in FOLDERS.items()} | DATA_FOLDERS,
    package_data={
        "": ["py.typed", "*.pyi", "*.pyx", "*.pxd", "*.c", "*.h", "*.html", "*.css", "*.toml"]
    },
    cmdclass={"build_ext": BuildKeepingModules, "build_py": BuildWithCommit},
    ext_modules=cythonize(
        extensions(),
        build_dir="build",
        include_path=list(FOLDERS.values()),
        compiler_directives=DIRECTIVES,
        nthreads=os.cpu_count(),
    ),
)
