import pytest

from subduct.core.router.router import Router
from subduct.core.testing.probe import SublistProbe


@pytest.fixture
def router():
    return Router()


@pytest.fixture
def probe(router):
    return SublistProbe(router)
