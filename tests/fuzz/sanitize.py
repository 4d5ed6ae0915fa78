"""`make sanitize`: runs tests against a core that is built with AddressSanitizer and UBSan."""

import shutil
import subprocess
import sys

from fuzz.build import ROOT, build, environment

FOLDER = ROOT / "build" / "sanitize"
REPORTS = FOLDER / "reports"
# Both engines, with several workers, on each of the core's paths. CI has time for no more.
TESTS = [
    "tests/core",
    "tests/fuzz",
    "tests/client/datagram/test_reliability.py",
    "tests/client/protocol",
    "tests/client/test_sender.py",
    "tests/server/clients/test_stream.py",
    "tests/server/datagram/test_datagrams.py",
    "tests/server/clients/test_slow_subscribers.py::test_many_publishers_take_turns_and_may_leave_while_they_wait",
    "tests/server/net/test_wrapped_clients.py",
    "tests/server/auth/test_permissions.py",
    "tests/server/auth/test_reloading.py::test_permissions_narrow_and_widen_on_live_connections",
    "tests/server/cluster/test_routing.py",
    "tests/kernel/cut_through/test_delivery.py",
    "-k",
    "(not (test_stream.py or test_datagrams.py) or workers or zero-copy)"
    " and (not test_routing.py or ours) and (not test_delivery.py or uring)",
]


def main(arguments):
    """Arguments for pytest take the place of the usual choice of tests."""
    build(FOLDER, "gcc", ["-O0"])
    shutil.rmtree(REPORTS, ignore_errors=True)
    REPORTS.mkdir()
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    # The abort fails the test that owns the daemon. ASan's file outlives a pytest that it ends.
    options = f"abort_on_error=1:log_path={REPORTS}/report"
    sanitized = environment(FOLDER, runtime, options)
    where = [sys.executable, "-c", "import subduct.core.protocol.parser as p; print(p.__file__)"]
    found = subprocess.check_output(where, cwd=ROOT, env=sanitized, text=True).strip()
    if not found.startswith(str(FOLDER)):
        return f"the tests would use {found}, which has no sanitizers"
    status = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-n",
            "2",
            "--dist",
            "loadfile",
            *(arguments or TESTS),
        ],
        cwd=ROOT,
        env=sanitized,
    ).returncode
    reports = sorted(REPORTS.iterdir())
    for report in reports:
        print(f"{report}:\n{report.read_text(errors='replace')}", file=sys.stderr)
    return status or len(reports) > 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
