"""Runs the queries on small tables, where preparing a query costs far more than its rows do."""

from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import DataFrame, SparkSession

_FACTORY_MODE = "spark.sql.codegen.factoryMode"


@contextmanager
def interpreted(spark: SparkSession) -> Iterator[None]:
    """In the block, no query of the session is compiled to Java. A row takes ten times as long."""
    before = spark.conf.get(_FACTORY_MODE) or "FALLBACK"
    spark.conf.set(_FACTORY_MODE, "NO_CODEGEN")
    try:
        yield
    finally:
        spark.conf.set(_FACTORY_MODE, before)


def checkpoint(frame: DataFrame) -> DataFrame:
    """A checkpoint, unlike a cache, also cuts the plan. In one partition, it needs no shuffle."""
    return frame.localCheckpoint().coalesce(1)
