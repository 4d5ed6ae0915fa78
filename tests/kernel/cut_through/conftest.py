import pytest

from kernel.cut_through.early_link import EarlyLink


@pytest.fixture(scope="module")
def running(request):
    """One daemon for a module's tests, or one for each set of flags that it gives."""
    with EarlyLink() as made:
        yield made.start(*getattr(request, "param", "--workers 1").split(), "-m", "-1")


@pytest.fixture
def early(running):
    yield running
    running.hang_up()
    if running.file.read_text() != "{}":
        running.reload({})
    running.control.set_offload("tc", cut_through=True)


@pytest.fixture
def link():
    """For a test that starts a daemon of its own."""
    with EarlyLink() as made:
        yield made
