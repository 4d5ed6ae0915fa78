import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from spark.stores import SETUPS, write_demo_shaped
from subduct_spark.cli import analyze
from subduct_spark.runtime.class_cache import cached_archive, store_archive
from subduct_spark.runtime.prerequisites import check_java


class Command:
    """`subduct analyze`, with folders of its own in which anything left behind shows."""

    def __init__(self, folder, cache):
        self.cache = cache
        self.cwd, self.temp = folder / "cwd", folder / "temp dir"
        self.cwd.mkdir()
        self.temp.mkdir()

    @contextmanager
    def start(self, *arguments, **variables):
        with subprocess.Popen(
            [sys.executable, "-m", "subduct", "analyze", *arguments],
            cwd=self.cwd,
            env=os.environ | {"TMPDIR": str(self.temp), "XDG_CACHE_HOME": self.cache} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            # A shell's background job, as a test run may be, inherits an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            try:
                yield process
            finally:
                process.terminate()

    def leftovers(self):
        return [path.name for path in (*self.cwd.iterdir(), *self.temp.iterdir())]


@pytest.fixture
def command(tmp_path, class_cache):
    return Command(tmp_path, class_cache)


def jvm_of(process):
    """Waits until Spark is up."""
    assert process.stderr.readline().startswith("Starting Spark")
    assert process.stderr.readline().startswith("Analysing")
    (jvm,) = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    return Path("/proc", jvm)


def listening_addresses(jvm):
    sockets = set()
    for descriptor in (jvm / "fd").iterdir():
        sockets.add(Path(os.path.realpath(descriptor)).name)
    rows = [
        row.split()
        for name in ("tcp", "tcp6")
        for row in (jvm / "net" / name).read_text().splitlines()
    ]
    return {r[1].split(":")[0] for r in rows if r[3] == "0A" and f"socket:[{r[9]}]" in sockets}


def error_line(capsys, *arguments):
    assert analyze(list(map(str, arguments))) == 1
    out, err = capsys.readouterr()
    assert out == ""
    (line,) = (line for line in err.splitlines() if not line.endswith("..."))
    return line


@pytest.mark.spark
def test_prints_tables_writes_the_report_and_leaves_nothing_else(command, tmp_path):
    store = write_demo_shaped(tmp_path / "résultats [1]*", repeats=1, messages=100)
    store.add_failed("xdp", repeat=1, error="no such interface")
    with command.start(store.folder, "--cache-classes", LC_ALL="C") as process:
        jvm = jvm_of(process)
        # 127.0.0.1 as the kernel prints it, alone or mapped into IPv6.
        assert {address[-8:] for address in listening_addresses(jvm)} == {"0100007F"}
        out, err = process.communicate()
    assert (process.returncode, err) == (0, "Drawing the report...\nCaching Spark's classes...\n")
    *lines, last = out.splitlines()
    assert last == f"Wrote {command.cwd / 'report.html'}"
    assert max(map(len, lines)) <= 80
    first_table = lines[lines.index("latency, fan-out 1: 256 B at 3,000/s") + 4 :][: len(SETUPS)]
    assert [row.split()[0] for row in first_table] == list(SETUPS)
    assert first_table[-1].split()[-4:] == ["no", "syscalls", "100%", "0%"]
    ending = " ".join(out.partition("== Summary of made-up")[2].split())
    assert "Latency: unsettled. The kernel has a median latency of" in ending
    assert "xdp at fan-out 8 is not kernel routing" in out
    assert "latency, fan-out 1, xdp, repeat 1: no such interface" in lines
    assert sorted(command.leftovers()) == ["report-figures", "report-tables", "report.html"]
    assert not jvm.exists()
    with command.start(store.folder) as process:
        assert f"{command.cache}/subduct/spark/" in (jvm_of(process) / "maps").read_text()


@pytest.mark.spark
def test_sigterm_during_the_job_leaves_nothing(command, store):
    store.add()
    with command.start(store.folder) as process:
        jvm = jvm_of(process)
        process.terminate()
        assert process.communicate() == ("", "")
    assert (process.returncode, command.leftovers(), jvm.exists()) == (143, [], False)


@pytest.mark.spark
def test_ctrl_c_while_the_jvm_starts_leaves_nothing(command, store, tmp_path):
    store.add()
    # Spark's launcher sources this file, and then becomes the JVM.
    (tmp_path / "spark-env.sh").write_text(f'echo $$ > "{tmp_path}/pid"; kill -INT $PPID\n')
    with command.start(store.folder, SPARK_CONF_DIR=str(tmp_path)) as process:
        assert process.communicate() == ("", "Starting Spark...\n")
    jvm = Path("/proc", (tmp_path / "pid").read_text().strip())
    assert (process.returncode, command.leftovers(), jvm.exists()) == (130, [], False)


@pytest.mark.spark
def test_death_of_the_jvm_is_one_line(command, store):
    store.add()
    with command.start(store.folder) as process:
        os.kill(int(jvm_of(process).name), signal.SIGKILL)
        (line,) = process.communicate()[1].splitlines()
    assert line.startswith("subduct analyze: Spark failed")
    assert (process.returncode, command.leftovers()) == (1, [])


@pytest.mark.spark
@pytest.mark.parametrize(
    ("master", "cause"),
    [("nonsense", "did not start"), ("spark://127.0.0.1:{}", "no Spark master")],
)
def test_bad_master_is_one_line(command, store, master, cause):
    store.add()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        master = master.format(closed.getsockname()[1])
        with command.start(store.folder, "--master", master) as process:
            _progress, line = process.communicate()[1].splitlines()
    assert cause in line
    assert (process.returncode, command.leftovers()) == (1, [])


@pytest.mark.spark
def test_cached_classes_are_not_used_if_another_user_could_change_them(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "made").touch(0o444)
    store_archive(tmp_path / "made", check_java())
    cached_archive(check_java()).parent.chmod(0o777)
    assert cached_archive(check_java()) is None


def test_importing_the_command_loads_no_heavy_package():
    script = "import sys, subduct_spark.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"pyspark", "pyarrow", "matplotlib", "pandas", "rich", "subduct"} & set(loaded)


def test_missing_pyspark_is_one_line(store, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark", None)
    assert "cannot find pyspark; run `make setup`" in error_line(capsys, store.folder)


@pytest.mark.parametrize(
    "arguments",
    [["--fail-on-regression"], ["--against", "a", "--tolerance", "-5"], ["--out", ""]],
)
def test_invalid_flags_are_refused(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        analyze(["store", *arguments])
    assert arguments[-2:][0] in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.spark
@pytest.mark.usefixtures("spark")
def test_bad_store_is_one_line_whatever_its_name(tmp_path, capsys):
    assert "does not exist" in error_line(capsys, tmp_path / "two\nlines")


@pytest.mark.spark
@pytest.mark.usefixtures("spark")
@pytest.mark.parametrize("out", ["file", "file/below", "taken"])
def test_unwritable_out_is_refused_before_the_work(store, tmp_path, capsys, out):
    store.add()
    (tmp_path / "file").touch()
    (tmp_path / "taken/report.html").mkdir(parents=True)
    assert "name a writable folder" in error_line(capsys, store.folder, "--out", tmp_path / out)
