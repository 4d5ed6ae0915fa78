import contextlib
import functools
import http.server
import shutil
import sys
import threading
from pathlib import Path

import pytest

from harness.wire import Wire
from stock.compilers import build_c, build_go
from stock.remote import InPage, InProcess, Remote

HERE = Path(__file__).parent
PROGRAMS = HERE / "programs"
CLIENTS = [
    pytest.param("nats_py", marks=pytest.mark.nats_py),
    pytest.param("nats_c", marks=pytest.mark.nats_c),
    pytest.param("nats_go", marks=pytest.mark.nats_go),
    pytest.param("nats_js", marks=pytest.mark.nats_js),
    pytest.param("browser", marks=[pytest.mark.nats_js, pytest.mark.browser]),
]


@pytest.fixture(scope="session")
def nats_py():
    return [sys.executable, PROGRAMS / "with_nats_py.py"]


@pytest.fixture(scope="session")
def nats_c(tmp_path_factory):
    return [build_c(PROGRAMS / "with_nats_c.c", tmp_path_factory.mktemp("nats_c"))]


@pytest.fixture(scope="session")
def nats_go(tmp_path_factory):
    return [build_go(PROGRAMS / "with_nats_go.go", tmp_path_factory.mktemp("nats_go"))]


@pytest.fixture(scope="session")
def nats_js():
    return ["node", PROGRAMS / "with_nats_js.js"]


@pytest.fixture(scope="module")
def origin():
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=HERE)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def tab(origin):
    """Unlike `page`, one for the module: Chromium's start takes longer than a test."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        # Chromium cannot be given an authority for one run.
        page = browser.new_page(ignore_https_errors=True)
        page.goto(f"{origin}/programs/in_browser.html")
        yield page
        browser.close()


@pytest.fixture(params=CLIENTS)
def client_kind(request):
    return request.param


@pytest.fixture
def launch(request, client_kind):
    """Starts the client's program against a broker. Its first line tells how the login went."""

    def start(broker, **settings):
        if client_kind == "browser":
            tab = request.getfixturevalue("tab")
            program = InPage(tab, {"url": broker.websocket_url} | settings)
        else:
            command = request.getfixturevalue(client_kind)
            program = InProcess(command, {"url": broker.url} | settings)
        return Remote(stack.enter_context(contextlib.closing(program)))

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture
def connect(launch):
    def log_in(broker, **settings):
        client = launch(broker, **settings)
        assert client.next("login") == "ok"
        return client

    return log_in


@pytest.fixture
def connect_raw():
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(
            contextlib.closing(Wire(*args, **options))
        )
