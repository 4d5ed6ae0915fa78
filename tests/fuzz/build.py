"""A second `subduct` package under build/: links to the source, around an instrumented core."""

import contextlib
import fcntl
import os
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCE = ROOT / "userspace" / "subduct"
GENERATED = ROOT / "build" / "userspace" / "subduct"
LIBRARIES = ["-Wl,--as-needed", "-lssl", "-lcrypto", "-lz"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def build(folder, compiler, flags):
    """Compiles what has changed. Several fuzzers may start at once."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        update(folder, compiler, flags)


def update(folder, compiler, flags):
    # To read setup.py is to bring the generated C up to date.
    subprocess.run(
        [sys.executable, "setup.py", "--version"], cwd=ROOT, check=True, stdout=subprocess.DEVNULL
    )
    package, stamp = folder / "subduct", folder / "command"
    command = [
        *(compiler, *SANITIZERS, *flags, "-shared", "-fPIC", "-pipe", "-w", "-DNDEBUG"),
        *("-g1", "-fno-omit-frame-pointer", "-fno-strict-aliasing"),
        *(f"-I{ROOT / 'bpf'}", f"-I{SOURCE.parent}", f"-I{sysconfig.get_path('include')}"),
        f"-I{Path(find_spec('liburing').origin).parent / 'include'}",
    ]
    if package.exists() and not (stamp.exists() and stamp.read_text() == str(command)):
        shutil.rmtree(package)
    stamp.write_text(str(command))
    link(SOURCE, package)
    headers = [*ROOT.glob("bpf/*.h"), *SOURCE.rglob("*.h")]

    def compile_module(path):
        source, module = GENERATED / path.with_suffix(".c"), package / path.with_suffix(".so")
        changed = max(each.stat().st_mtime for each in (source, *headers))
        if not module.exists() or module.stat().st_mtime < changed:
            subprocess.run([*command, source, "-o", module, *LIBRARIES], check=True)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(compile_module, (path.relative_to(SOURCE) for path in SOURCE.rglob("*.pyx"))))


def link(source, folder):
    """Makes the folders that hold compiled modules, and links to all else."""
    folder.mkdir(exist_ok=True)
    for path in folder.iterdir():
        if not path.exists():
            path.unlink()
    for path in source.iterdir():
        if path.is_dir() and any(path.rglob("*.pyx")):
            link(path, folder / path.name)
        elif path.suffix != ".so" and path.name != "__pycache__":
            with contextlib.suppress(FileExistsError):
                (folder / path.name).symlink_to(path)


def environment(folder, runtime, options=""):
    """Python is not instrumented, so the runtime is preloaded. It keeps memory until it exits."""
    paths = [str(folder), str(ROOT / "tests"), os.environ.get("PYTHONPATH")]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "LD_PRELOAD": str(runtime),
        "ASAN_OPTIONS": f"detect_leaks=0:{options}",
        "UBSAN_OPTIONS": f"print_stacktrace=1:{options}",
    }
