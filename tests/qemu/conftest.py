"""One daemon serves all the tests here, since compiling its programs is slow in qemu."""

import pytest

from harness import virtio
from harness.link import Link
from harness.waiting import SLOWDOWN
from kernel.conftest import dial  # noqa: F401
from subduct import control


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    if not virtio.ADDRESSES:
        pytest.skip("needs virtio-net devices: run `make test-virtio`")
    with Link() as made, pytest.MonkeyPatch.context() as patch:
        patch.setattr(control, "TIMEOUT_S", control.TIMEOUT_S * SLOWDOWN)
        made.file = tmp_path_factory.mktemp("config") / "broker.conf"
        made.file.touch()
        made.serve("--workers", "2", "-c", str(made.file))
        yield made
