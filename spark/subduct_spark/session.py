"""Starts and stops Spark. Its log is hidden, and its JVM and scratch files end with the process."""

import atexit
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from pyspark import SparkConf, SparkContext
from pyspark.java_gateway import launch_gateway
from pyspark.sql import SparkSession

from subduct_spark.errors import AnalysisError
from subduct_spark.runtime import class_cache
from subduct_spark.runtime.prerequisites import check_java
from subduct_spark.runtime.signals import handlers_restored, signals_deferred
from subduct_spark.runtime.spark_errors import SPARK_ERRORS, describe_error

_LOCAL_MASTER = re.compile(r"local.*|spark://(localhost|127\.0\.0\.1):\d+")
_STANDALONE_MASTER = re.compile(r"spark://([^:,/]+):(\d+)")

# A job of a few seconds is over before the optimising compiler has paid for itself, and a heap
# that starts small is collected again and again while Spark's classes load.
_JVM_OPTIONS = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xms450m -XX:MetaspaceSize=256m -XX:-UsePerfData "
    # The classes are all Spark's own, and to verify them takes an eighth of a small store's time.
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)
_SQL_SETTINGS = {
    # The default of 128 MB keeps large frames out of one task, but Spark overestimates our sizes.
    "spark.sql.maxSinglePartitionBytes": str(2**63 - 1),
    # A window must hold a whole histogram, which has at most about 40,000 buckets.
    "spark.sql.windowExec.buffer.in.memory.threshold": "65536",
    # Each of these costs a short job more time than it saves.
    "spark.sql.codegen.useIdInClassName": "false",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.ui.explainMode": "simple",
    "spark.sql.codegen.aggregate.map.twolevel.enabled": "false",
    # A broadcast waits for a whole pass over the histograms, however many there are.
    "spark.sql.broadcastTimeout": "-1",
}
# Whatever the cluster's own settings say, a file that cannot be read must be an error.
_IGNORE_FILE_SETTINGS = ("spark.sql.files.ignoreCorruptFiles", "spark.sql.files.ignoreMissingFiles")
_ARCHIVE = "classes.jsa"

_resources = ExitStack()


def start_spark(master: str | None = None, *, record_classes: bool = False) -> SparkSession:
    """Starts a session. The default `master` is spark-submit's, or else `local[*]`.

    Returns the running session if there is one, so a notebook cell can be run again. With
    `record_classes`, end the session with `stop_and_cache_classes`.
    """
    if running := SparkSession.getActiveSession():
        return running
    if _is_submitted():
        if record_classes:
            raise AnalysisError("spark-submit has started the JVM, so leave out --cache-classes")
        spark = _join_submitted(master)
    else:
        spark = _start_new(master or "local[*]", record_classes)
    configured = spark.sparkContext.getConf()
    for key, value in _sql_settings(spark.sparkContext).items():
        spark.conf.set(key, configured.get(key, value))
    for key in _IGNORE_FILE_SETTINGS:
        spark.conf.set(key, "false")
    return spark


def _is_submitted() -> bool:
    return "PYSPARK_GATEWAY_PORT" in os.environ


def _join_submitted(master: str | None) -> SparkSession:
    """Joins the JVM that spark-submit started, and keeps its settings."""
    if master:
        raise AnalysisError("under spark-submit, give --master to spark-submit, before the script")
    with handlers_restored():
        return SparkSession.builder.appName("subduct analyze").getOrCreate()


def _start_new(master: str, record_classes: bool) -> SparkSession:
    java = check_java()
    _check_reachable(master)
    kill_spark()
    with signals_deferred():
        scratch = Path(_resources.enter_context(tempfile.TemporaryDirectory(prefix="subduct-")))
    options = [f"-Djava.io.tmpdir={scratch}"]
    if record_classes:
        options.append(f"-XX:ArchiveClassesAtExit={scratch / _ARCHIVE}")
    elif archive := class_cache.cached_archive(java):
        options.append(f"-XX:SharedArchiveFile={archive}")
    conf = SparkConf(loadDefaults=False).setAll(list(_settings(master, scratch, options).items()))
    log = scratch / "spark.log"
    try:
        with _environment(_environment_variables(master, scratch)), handlers_restored():
            return SparkSession(_launch(conf, log))
    except SPARK_ERRORS as error:
        cause = _logged_cause(log) or describe_error(error)
        stop_spark()
        raise AnalysisError(
            f"Spark did not start with master {master}: {cause}; "
            "check the master's URL and any SPARK_* variables"
        ) from error


def stop_spark() -> None:
    """Ends the session and its JVM, and removes the scratch files. This also runs at exit."""
    try:
        if context := SparkContext._active_spark_context:
            with suppress(*SPARK_ERRORS):
                (SparkSession.getActiveSession() or context).stop()
        if SparkContext._gateway and not _is_submitted():
            _disconnect()
    finally:
        kill_spark()


def stop_and_cache_classes(spark: SparkSession) -> None:
    """Ends a session of `record_classes`. Later ones load its classes from the user's cache."""
    jvm: Any = spark.sparkContext._jvm
    archive = Path(jvm.System.getProperty("java.io.tmpdir"), _ARCHIVE)
    spark.stop()
    process = _disconnect()
    # The JVM exits when its input ends, and writes the archive as it does.
    process.communicate()
    if process.returncode or not archive.exists():
        raise AnalysisError(
            "Java made no archive of Spark's classes; that takes 200 MB in TMPDIR, "
            "and no SPARK_CONF_DIR or HADOOP_CONF_DIR"
        )
    with signals_deferred():
        class_cache.store_archive(archive, check_java())


def _disconnect() -> subprocess.Popen[bytes]:
    """Py4J frees Java objects from a thread, which logs a traceback if it meets a dead JVM."""
    gateway: Any = SparkContext._gateway
    gateway._gateway_client.is_connected = False
    process: subprocess.Popen[bytes] = gateway.proc
    return process


def kill_spark() -> None:
    """Like stop_spark, but makes no call into the JVM, so that a signal handler can use it."""
    with signals_deferred():
        _resources.close()


def _launch(conf: SparkConf, log: Path) -> SparkContext:
    # PySpark returns the process only once the JVM is up, so an earlier signal would leak it.
    with signals_deferred(), log.open("wb") as output:
        options = {"stdout": output, "stderr": output, "start_new_session": True}
        gateway = launch_gateway(conf, options)  # type: ignore[no-untyped-call]
        _resources.callback(_kill_jvm, gateway.proc)
    return SparkContext(conf=conf, gateway=gateway)


def _kill_jvm(jvm: subprocess.Popen[bytes]) -> None:
    if jvm.poll() is None:
        os.killpg(jvm.pid, signal.SIGKILL)
    with jvm:
        jvm.wait()
    # PySpark would otherwise connect the next session to the dead JVM.
    SparkContext._gateway = SparkContext._jvm = SparkContext._active_spark_context = None


def _check_reachable(master: str) -> None:
    """Fails at once, whereas Spark would retry a missing master for a minute."""
    if standalone := _STANDALONE_MASTER.fullmatch(master):
        try:
            socket.create_connection((standalone[1], int(standalone[2])), timeout=10).close()
        except (OSError, OverflowError, UnicodeError) as error:
            raise AnalysisError(
                f"no Spark master answers at {master} ({error}); start it, or leave out --master"
            ) from error


def _settings(master: str, scratch: Path, jvm_options: list[str]) -> dict[str, str]:
    quoted = ('"' + re.sub(r'(["\\])', r"\\\1", option) + '"' for option in jvm_options)
    settings = {
        "spark.master": master,
        "spark.app.name": "subduct analyze",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.extraJavaOptions": " ".join([_JVM_OPTIONS, *quoted]),
        "spark.sql.warehouse.dir": str(scratch / "warehouse"),
        "spark.sql.catalogImplementation": "in-memory",
        # Each of these costs a short job more time than it saves.
        "spark.python.sql.dataFrameDebugging.enabled": "false",
        "spark.sql.artifact.isolation.enabled": "false",
    }
    if _LOCAL_MASTER.fullmatch(master):
        settings["spark.driver.host"] = settings["spark.driver.bindAddress"] = "127.0.0.1"
    return settings


def _sql_settings(context: SparkContext) -> dict[str, str]:
    if not str(context.master).startswith("local"):
        return _SQL_SETTINGS
    return _SQL_SETTINGS | {
        "spark.sql.shuffle.partitions": str(context.defaultParallelism),
        "spark.sql.adaptive.enabled": "false",
    }


def _environment_variables(master: str, scratch: Path) -> dict[str, str]:
    variables = {
        # In the C locale, the JVM cannot open a path with an accent.
        "LC_ALL": "C.UTF-8",
        "PYSPARK_PYTHON": sys.executable,
        "PYSPARK_DRIVER_PYTHON": sys.executable,
        "SPARK_LAUNCHER_OPTS": "-XX:-UsePerfData",
        "SPARK_LOCAL_DIRS": str(scratch),
    }
    if _LOCAL_MASTER.fullmatch(master):
        variables |= {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"}
    return variables


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


def _logged_cause(log: Path) -> str | None:
    text = log.read_text(errors="replace") if log.exists() else ""
    found = re.search(r"(?:Exception|Error): (.+)", text)
    return found[1].rstrip(". ") if found else None


atexit.register(stop_spark)
