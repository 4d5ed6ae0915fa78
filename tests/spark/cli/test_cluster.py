"""A real standalone cluster on loopback gives the tables that local mode gives."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pyspark
import pytest

pytestmark = [pytest.mark.spark, pytest.mark.timeout(600)]

BIN = Path(pyspark.__file__).parent / "bin"
SUBMIT = Path(__file__).parents[3] / "spark/submit.py"
QUICK_JVM = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Xms300m -XX:MetaspaceSize=256m "
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)


class Cluster(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        (folder / "spark-defaults.conf").write_text(
            f"spark.executor.extraJavaOptions {QUICK_JVM}\n"
            "spark.executor.memory 512m\n"
            "spark.master.rest.enabled false\n"
            "spark.ui.enabled false\n"
            "spark.sql.shuffle.partitions 4\n"
            # Both workers must take part.
            "spark.cores.max 2\n"
            "spark.scheduler.minRegisteredResourcesRatio 1\n"
        )
        self.variables = os.environ | {
            "LC_ALL": "C.UTF-8",
            "PYSPARK_PYTHON": sys.executable,
            "SPARK_CONF_DIR": str(folder),
            "SPARK_DAEMON_JAVA_OPTS": f"{QUICK_JVM} -Dspark.master.rest.enabled=false",
            "SPARK_HOME": str(BIN.parent),
            "SPARK_LOCAL_DIRS": str(folder),
            "SPARK_LOCAL_HOSTNAME": "localhost",
            "SPARK_LOCAL_IP": "127.0.0.1",
        }

    def start(self):
        master = self._daemon("master.Master")
        self.url = self._wait(master, r"Starting Spark master at (spark://\S+)")[1]
        options = ("--cores", "1", "--memory", "512m", "--work-dir")
        workers = [
            self._daemon("worker.Worker", *options, self.folder / name, self.url) for name in "ab"
        ]
        for worker in workers:
            self._wait(worker, "Successfully registered with master")

    def run(self, *command):
        """Returns how many of the workers ran tasks."""
        before = set(self.folder.glob("?/app-*"))
        result = subprocess.run(command, env=self.variables, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr[-3000:]
        logs = (
            app / "stderr"
            for new in set(self.folder.glob("?/app-*")) - before
            for app in new.iterdir()
        )
        return sum("Finished task" in log.read_text() for log in logs)

    def _daemon(self, name, *arguments):
        anywhere = ("--host", "127.0.0.1", "--port", "0", "--webui-port", "0")
        process = subprocess.Popen(
            [BIN / "spark-class", f"org.apache.spark.deploy.{name}", *anywhere, *arguments],
            env=self.variables,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            # Room for all that it logs once nobody reads.
            pipesize=1 << 20,
        )
        self.enter_context(process)
        self.callback(os.killpg, process.pid, signal.SIGKILL)
        return process

    def _wait(self, process, pattern):
        return next(filter(None, (re.search(pattern, line) for line in process.stderr)))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as started:
        started.start()
        yield started


@pytest.fixture(scope="module")
def store(released):
    return released[0]


def tables_in(folder):
    paths = folder.glob("report-tables/*.parquet")
    return {path.name: pq.read_table(path).to_pylist() for path in paths}


@pytest.fixture(scope="module")
def local_tables(released):
    tables = tables_in(released[1])
    assert all(tables[f"{name}.parquet"] for name in ("timeline", "ratios", "rankings"))
    return {name: list(map(up_to_rounding, rows)) for name, rows in tables.items()}


def up_to_rounding(row):
    """A sum of floats depends on the order in which the partitions arrive."""
    return {
        column: pytest.approx(value, rel=1e-9) if isinstance(value, float) else value
        for column, value in row.items()
    }


def test_master_flag(cluster, store, local_tables, tmp_path):
    analyze = (sys.executable, "-m", "subduct", "analyze")
    assert cluster.run(*analyze, store, "--master", cluster.url, "--out", tmp_path) == 2
    assert tables_in(tmp_path) == local_tables


def test_spark_submit_on_a_file_system_that_only_hadoop_knows(cluster, store, local_tables):
    mount = f"spark.hadoop.fs.viewfs.mounttable.lab.link./data={store.parent.as_uri()}"
    submit = (BIN / "spark-submit", "--master", "local[2]", "--conf", mount)
    paths = (f"viewfs://lab/data/{store.name}", "--out", "viewfs://lab/data/out")
    cluster.run(*submit, "--driver-java-options", QUICK_JVM, SUBMIT, *paths)
    assert tables_in(store.parent / "out") == local_tables
    assert "Does routing in the kernel pay?" in (store.parent / "out/report.html").read_text()
