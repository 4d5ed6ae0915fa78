"""Prerequisites, and the fixtures that every part of the suite shares."""

import contextlib
import importlib.util
import os
import shutil
from pathlib import Path

import pytest

from harness.daemon import Daemon, find_nats_server, has_reference
from subduct_experiments.drivers import load_driver
from subduct_experiments.errors import Missing
from subduct_kernel.errors import KernelError
from subduct_kernel.loader.toolchain import import_bcc

NODE_MODULES = Path(__file__).parent / "stock" / "node_modules"
STOCK_CLIENTS = {
    "nats_py": (
        "nats-py with NKeys: run `pip install 'nats-py[nkeys]'`",
        lambda: all(map(importlib.util.find_spec, ["nats", "nkeys"])),
    ),
    "nats_c": (
        "nats.c: run `apt install gcc libnats-dev`",
        lambda: shutil.which("gcc") and Path("/usr/include/nats/nats.h").exists(),
    ),
    "nats_go": (
        "nats.go: run `apt install golang-go golang-github-nats-io-go-nats-dev`",
        lambda: shutil.which("go") and Path("/usr/share/gocode/src/github.com/nats-io").exists(),
    ),
    "nats_js": (
        "Node.js and nats.js: run `npm ci --prefix tests/stock`",
        lambda: shutil.which("node") and (NODE_MODULES / "@nats-io" / "transport-node").exists(),
    ),
}


def pytest_configure(config):
    for marker, (need, _) in STOCK_CLIENTS.items():
        config.addinivalue_line("markers", f"{marker}: needs {need}")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """For xdist. A file's tests share their daemons, Spark's a JVM, and the laboratory's CPUs."""
    for item in items:
        parts = item.path.relative_to(Path(__file__).parent).with_suffix("").parts
        group = parts[0] if parts[0] in ("spark", "experiments") else ".".join(parts)
        item.add_marker(pytest.mark.xdist_group(group))


def missing_prerequisite(markers):
    if markers & {"root", "kernel"} and os.geteuid() != 0:
        return "needs root"
    if "kernel" in markers:
        try:
            import_bcc()
        except KernelError as error:
            return str(error)
    if "nats_server" in markers and not find_nats_server():
        return "needs nats-server: run `apt install nats-server`"
    if "nats_server_2_9" in markers and not has_reference():
        return "needs nats-server 2.9 on the PATH: later ones answer otherwise"
    if "browser" in markers and not shutil.which("chromium"):
        return "needs Chromium: run `apt install chromium`"
    if "spark" in markers and not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        return "needs Java: run `apt install default-jre-headless`"
    for marker, (need, is_met) in STOCK_CLIENTS.items():
        if marker in markers and not is_met():
            return f"needs {need}"
    return None


def missing_peer(broker, server=True):
    try:
        driver = load_driver(broker)
        if server:
            driver.version()
    except Missing as error:
        return str(error)
    return None


def pytest_runtest_setup(item):
    if reason := missing_prerequisite({marker.name for marker in item.iter_markers()}):
        pytest.skip(reason)
    for marker in item.iter_markers("peer"):
        if reason := missing_peer(*marker.args, **marker.kwargs):
            pytest.skip(reason)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"nothing may be skipped in CI: {report.longrepr}"
    return report


@pytest.fixture
def serve():
    """Starts `subduct serve` on a free loopback port, with any further arguments."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(Daemon.subduct(*args, **options))


@pytest.fixture
def page():
    """A page in headless Chromium, for a test that is marked `browser` and is not async."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_page()
        browser.close()


@pytest.fixture
def nats_server():
    with Daemon.nats_server() as daemon:
        yield daemon
