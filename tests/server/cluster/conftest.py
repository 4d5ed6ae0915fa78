import pytest

from harness.mesh import Mesh


@pytest.fixture
def mesh():
    with Mesh() as made:
        yield made
