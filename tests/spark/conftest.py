import shutil
from pathlib import Path

import pytest

from spark.stores import StoreWriter
from subduct_spark.cli.job import Job
from subduct_spark.session import start_spark, stop_spark


@pytest.fixture(scope="session")
def class_cache(tmp_path_factory):
    """An XDG_CACHE_HOME. The first test of the command fills it, and later JVMs start sooner."""
    folder = tmp_path_factory.mktemp("a cache")
    yield str(folder)
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def spark(class_cache):
    """Workers of xdist take other packages' files in between, and a cold JVM costs 20 s."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", class_cache)
        session = start_spark("local[2]")
    yield session
    stop_spark()


@pytest.fixture(scope="session")
def released(spark, tmp_path_factory):
    """A copy of the first release's store, the folder of its report, and the report's results."""
    folder = tmp_path_factory.mktemp("released")
    store = shutil.copytree(Path(__file__).parent / "released/store", folder / "mes résultats")
    return store, folder, Job(str(store), str(folder)).run(spark, progress=print)


@pytest.fixture
def store(tmp_path):
    """A store with no runs yet."""
    return StoreWriter(tmp_path / "store")
