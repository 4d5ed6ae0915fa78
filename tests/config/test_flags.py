import signal
import subprocess
import sys
from operator import attrgetter
from pathlib import Path

import pytest

from harness.daemon import SUBDUCT
from subduct import control
from subduct.cli.serve import serve
from subduct.config import flags
from subduct.config.settings import Cluster, Logging, Monitoring, Tls, User
from subduct.core.tuning import Tuning
from subduct.errors import SubductError
from subduct.server import daemon
from subduct.server.signals import SIGNALS

PAIR = Path("cert.pem"), Path("key.pem")
TLS = "tls { cert_file: cert.pem, key_file: key.pem, verify_and_map: true }"
CLUSTER = "cluster { listen: h:1, authorization { user: u, pass: p }, routes: [nats://r:2] }"


@pytest.mark.parametrize(
    ("text", "line", "field", "expected"),
    [
        *(
            ("listen: h:9", line, "host port", ("h", 5))
            for line in ("-p 5", "--p 5", "-port=5", "--port 5", "-p 1 -p=5")
        ),
        ("", "-p -1 -net :: -n -x", "port host name", (0, "::", "-x")),
        ("", "-DV", "logging", Logging(debug=True, trace=True)),
        ("debug: on, trace_verbose: on", "-D=false -VV=0", "logging", Logging()),
        (
            "",
            "-T=F -l f -s -r unix:///s --log_size_limit 5 --max-traced-msg-len 6",
            "logging",
            Logging(False, False, False, Path("f"), 5, True, "unix:///s", 6),
        ),
        ("", "-P p --ports_file_dir d", "pid_file ports_file_dir", (Path("p"), Path("d"))),
        ("http: h:1", "-m 2", "monitoring", Monitoring(2, "h")),
        ("http: h:1", "-m 0", "monitoring", None),
        (TLS, "-ms 2", "monitoring", Monitoring(2, https=True)),
        ("", "--user u --pass $a,b", "authorization.users", (User("u", "$a,b"),)),
        ("authorization {user: u, pass: p}", "--pass q", "authorization.users", (User("u", "q"),)),
        (
            "authorization {user: u}",
            "-auth t",
            "authorization.token authorization.users",
            ("t", ()),
        ),
        ("authorization {token: t}", "-user u", "authorization.token", ""),
        ("", "--tls --tlscert cert.pem --tlskey key.pem", "tls", Tls(*PAIR)),
        (TLS, "--tlscacert ca.pem", "tls", Tls(*PAIR, Path("ca.pem"), True, True)),
        (TLS, "--tlsverify=false", "tls", Tls(*PAIR)),
        (TLS, "--tls=false", "tls", None),
        (
            "",
            "--cluster nats://u:p%40@h:-1 --cluster_name c --routes nats://a:1,nats://b:2, "
            "--no_advertise --cluster_advertise x --connect_retries 3",
            "cluster",
            Cluster(0, "h", "c", "x", ("nats://a:1", "nats://b:2"), "u", "p@", 2, None, True, 3),
        ),
        (CLUSTER, "--cluster nats://:3 --routes=", "cluster", Cluster(3)),
        (CLUSTER, "--cluster=", "cluster", None),
        ("jetstream {}", "-js=false -p 1", "port", 1),
        ("", "--unix u --datagrams", "unix_socket datagrams", (Path("u"), True)),
        ("subduct { datagrams: on }", "--no-datagrams", "datagrams", False),
        (
            "subduct { max_pending_total: 1GB }",
            "--max-pending-total 100000000",
            "limits.max_pending_total",
            100_000_000,
        ),
        (
            "",
            "--max-pending 32MB --max-pending-total 1GB --log_size_limit 2K",
            "limits.max_pending limits.max_pending_total logging.size_limit",
            (32 << 20, 1 << 30, 2000),
        ),
        ("", "--monitor-host a --monitor-host ::1", "monitor_access.hosts", {"a", "::1"}),
        ("subduct { iface: x }", "--iface a --iface b", "interfaces", ("a", "b")),
        (
            "subduct { with: [sqpoll, bundles] }",
            "--without sqpoll,l1 --without l2",
            "tuning",
            Tuning(bundles=True, l1=False, l2=False),
        ),
        (
            "",
            "--write-deadline 0.5 --max-stall 2s --max-fanout 3",
            "limits.write_deadline_s limits.max_stall_s capacity.fanout",
            (0.5, 2, 3),
        ),
    ],
)
def test_flags_become_settings_and_beat_the_file(read, text, line, field, expected):
    assert attrgetter(*field.split())(read(text, *line.split())) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--prot 1", "unknown flag --prot: did you mean --port?"),
        ("--pasw=hunter2", "did you mean --pass?"),
        ("--user u --pass my hunter2", "what follows --pass is not a flag"),
        ("--auth my -hunter2", "an unknown flag follows --auth"),
        ("-p", "-p needs a value"),
        ("-p x", "-p: x is not a whole number"),
        ("-D=maybe", "-D: maybe is not true or false"),
        ("--no_advertise true", "--no_advertise=true"),
        ("a.conf", "a file needs -c"),
        ("-js", "-js: Subduct does not support JetStream"),
        ("--profile 1", "--profile: Subduct does not support a profiling port"),
        ("--auth hunter2 --user u", "--auth: a token cannot go with a user"),
        ("--tlsverify", "TLS needs --tlscert"),
        ("--tlscert no.pem --tlskey key.pem", "--tlscert: cannot read cert_file no.pem"),
        ("--routes nats://u:hunter2@h:1", "routes need a cluster port"),
        ("--cluster nats://u:hunter2@h", "needs a port"),
        ("--cluster nats://hunter2@h:1", "needs a password too"),
        ("--max-pending-total 5", "--max-pending-total: 5 is lower than max_pending ("),
        ("--max-pending 1.5G", "--max-pending: a size cannot have a fraction: write 1500M"),
        ("--max-pending lots", "lots is not a number of bytes, or a size such as 64MB"),
        ("--monitor-host proxy.test:8222", "leave out the port"),
        ("--monitor-host [::1]:8222", "leave out the port"),
        ("--monitor-host http://proxy.test", "leave out the scheme"),
        ("--monitor-host http://proxy.test:1/", "leave out the scheme and the port"),
        ("--iface a b", "what follows --iface is not a flag: repeat it"),
        ("--workers 0", "--workers: 0 is not a whole number between 1 and 64"),
    ],
)
def test_a_bad_flag_is_named_and_no_secret_is(refusal, line, message):
    error = refusal("", *line.split())
    assert message in error
    assert "hunter2" not in error


def test_the_help_names_every_flag_and_the_manual_those_of_missing_features(capsys):
    manual = (Path(__file__).parents[2] / "docs/reference/configuration.md").read_text()
    assert serve(["--help"]) == 0
    words = capsys.readouterr().out.replace(",", " ").split()
    for flag in flags.ALL:
        for name in map(flags.dashed, flag.names.split()):
            assert f"`{name}`" in manual if flag in flags.UNLISTED else name in words
    assert not [word for word in words if word.endswith("...") and word != "..."]


@pytest.mark.parametrize(
    ("text", "line", "status", "words"),
    [
        ("port: 1", "-t -c a.conf", 0, "subduct: configuration file a.conf is valid"),
        ("port: x", "-t -c a.conf", 1, "a.conf:1: port: x is not"),
        ("ping_interval: 5", "-t -c a.conf", 1, "a.conf:1: ping_interval: this is read as seconds"),
        ("", "-t -c none.conf", 1, "cannot read none.conf: No such file"),
        ("subduct { offload: full }", "-t -c a.conf", 1, "offload needs an interface"),
        ("subduct { offload: full }", "-t -c a.conf --iface absent0", 0, "is valid"),
        ("", "-t -c a.conf -m 4222", 1, "port 4222 is set for clients and for monitoring"),
        ('port: 5, http: "[::1]:5"', "-t -c a.conf", 1, "port 5 is set for clients and for"),
        ("listen: 127.0.0.1:5, http: 127.0.0.2:5", "-t -c a.conf", 0, "is valid"),
        ("port: -1, http_port: -1", "-t -c a.conf", 0, "is valid"),
        ("", "-t -c a.conf --run-as nobdy", 1, "there is no such user"),
        ("", "-t a.conf", 2, "a file needs -c"),
        ("", "-t", 1, "give -c FILE"),
        ("", "-t --nope", 2, "unknown flag --nope"),
    ],
)
def test_a_check_reports_on_standard_error_and_in_its_status(folder, text, line, status, words):
    Path("a.conf").write_text(text)
    done = subprocess.run([*SUBDUCT, "serve", *line.split()], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (status, "")
    assert words in done.stderr


def test_a_reload_reads_the_file_again_under_the_same_flags(folder, monkeypatch):
    runs = []
    monkeypatch.setattr(daemon, "run", lambda *arguments: runs.append(arguments))
    Path("a.conf").write_text("port: 1, max_conn: 1")
    serve(["-c", "a.conf", "-p", "7"])
    serve(["-p", "7"])
    (first, read_again, _), (_, without_file, _) = runs
    Path("a.conf").write_text("port: 2, max_conn: 2")
    assert (first.port, first.max_connections, without_file) == (7, 1, None)
    assert (read_again().port, read_again().max_connections) == (7, 2)
    Path("a.conf").write_text("port: x")
    with pytest.raises(SubductError, match=r"a\.conf:1"):
        read_again()


@pytest.fixture
def process(folder, monkeypatch):
    """Stands for the only daemon: it listens in the folder of control sockets, and any signal
    ends it."""
    monkeypatch.setattr(control, "_folder", lambda: folder)
    script = (
        "import signal, socket, sys;"
        # Whatever runs the tests may have ignored one, as nohup and perf do.
        "[signal.signal(n, signal.SIG_DFL) for n in range(1, 16) if n != signal.SIGKILL];"
        "s = socket.socket(socket.AF_UNIX); s.bind('1.sock'); s.listen(); print(); sys.stdin.read()"
    )
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-uc", script], stdin=pipe, stdout=pipe) as child:
        child.stdout.readline()
        yield child


@pytest.mark.parametrize(
    ("line", "number"),
    [
        ("-sl reload={pid}", signal.SIGHUP),
        ("--signal=reopen=pid", signal.SIGUSR1),
        ("-sl ldm", signal.SIGUSR2),
        ("-sl term --control 1.sock", signal.SIGTERM),
        ("-sl quit={pid}", signal.SIGINT),
        ("-sl stop={pid}", signal.SIGKILL),
    ],
)
def test_a_signal_reaches_the_pid_the_pid_file_or_the_only_daemon(process, line, number):
    Path("pid").write_text(f"{process.pid}\n")
    assert serve(line.format(pid=process.pid).split()) == 0
    assert process.wait(10) == -number


@pytest.mark.parametrize(
    ("wish", "message"),
    [
        ("restart", f"use {', '.join(SIGNALS)}"),
        ("term=0", "0 is not a pid"),
        ("term=-1", "-1 is not a pid"),
        ("term=", "needs a pid"),
        ("term=cert.pem", "nor a file that holds one"),
        ("term=none", "cannot read the pid file none"),
        ("term", "found no daemon"),
    ],
)
def test_no_signal_is_sent_without_one_clear_target(folder, monkeypatch, wish, message):
    monkeypatch.setattr(control, "_folder", lambda: folder)
    monkeypatch.setattr("os.kill", lambda *_: pytest.fail("a signal was sent"))
    with pytest.raises(SubductError, match=message):
        serve(["-sl", wish])
