"""A missing or unsuitable Java is named before Spark starts."""

import pytest

from subduct_spark.errors import AnalysisError
from subduct_spark.runtime.prerequisites import check_java


def fake_java(folder, script):
    java = folder / "bin/java"
    java.parent.mkdir()
    java.write_text(f"#!/bin/sh\n{script}\n")
    java.chmod(0o755)


def test_missing_java_is_named(tmp_path, monkeypatch):
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(AnalysisError, match="apt install default-jre-headless"):
        check_java()


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (None, "has no bin/java"),
        ("exit 1", "-version` fails"),
        ("echo 'java version \"1.8.0_402\"' >&2", "is Java 8"),
        ("echo 'openjdk version \"11.0.2\" 2019-01-15' >&2", "is Java 11"),
    ],
)
def test_wrong_java_home_is_named(tmp_path, monkeypatch, script, cause):
    if script:
        fake_java(tmp_path, script)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(AnalysisError, match=f"{cause}.*point JAVA_HOME"):
        check_java()
