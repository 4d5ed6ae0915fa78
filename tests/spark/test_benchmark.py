"""The made-up stores of `python -m subduct_spark.benchmark`."""

import pytest

from subduct_spark.benchmark import make_store
from subduct_spark.read import read_store


@pytest.mark.spark
def test_made_up_store_is_valid_and_of_the_size_asked(spark, tmp_path):
    make_store(tmp_path, 3200)
    tables = read_store(spark, tmp_path)
    assert (tables.latency.count(), tables.notices) == (3200, [])
