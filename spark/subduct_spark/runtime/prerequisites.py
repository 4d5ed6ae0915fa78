"""Checks for the Python packages and the Java that the analysis needs."""

import os
import re
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

from subduct_spark.errors import AnalysisError

_MIN_JAVA = 17


def require_packages(*names: str) -> None:
    if missing := [name for name in names if find_spec(name) is None]:
        raise AnalysisError(
            f"Python cannot find {', '.join(missing)}; "
            "run `make setup`, or `pip install '.[spark]'` in Subduct's source folder"
        )


def check_java() -> str:
    """Checks the Java that Spark's launcher will pick, and returns its path."""
    if home := os.environ.get("JAVA_HOME"):
        java = shutil.which(Path(home, "bin", "java"))
        cure = f"point JAVA_HOME at Java {_MIN_JAVA} or later, or unset it"
        if java is None:
            raise AnalysisError(f"JAVA_HOME is {home}, which has no bin/java; {cure}")
    else:
        java, cure = shutil.which("java"), "run `apt install default-jre-headless`"
        if java is None:
            raise AnalysisError(f"Spark needs Java, and there is none on PATH; {cure}")
    version = _major_version(java)
    if version is None:
        raise AnalysisError(f"`{java} -version` fails, so Spark cannot start; {cure}")
    if version < _MIN_JAVA:
        raise AnalysisError(
            f"{java} is Java {version}, and Spark needs {_MIN_JAVA} or later; {cure}"
        )
    return java


def _major_version(java: str) -> int | None:
    try:
        result = subprocess.run(
            [java, "-XX:-UsePerfData", "-version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    # Up to Java 8, the version reads "1.8.0".
    found = re.search(rb'version "(?:1\.)?(\d+)', result.stderr + result.stdout)
    return int(found[1]) if found else None
