import re
from dataclasses import fields, replace
from pathlib import Path

import pytest

from subduct_spark.model import titles
from subduct_spark.store.schema import MARKER, TABLES, Workload

DOCUMENT = (Path(__file__).parents[3] / "docs/reference/results.md").read_text()
SPARK_TYPES = {"int64": "bigint", "map of string to string": "map<string,string>"}


@pytest.mark.parametrize("table", TABLES)
def test_schema_is_the_documented_one(table):
    section = DOCUMENT.split(f"\n## {table}\n")[1].split("\n## ")[0]
    documented = {
        name: SPARK_TYPES.get(type_, type_)
        for names, type_ in re.findall(r"^\| (`.+?) \| (.+?) \|", section, re.MULTILINE)
        for name in re.findall(r"`(\w+)`", names)
    }
    assert TABLES[table] == documented


def test_marker_is_the_documented_one():
    assert MARKER in DOCUMENT


@pytest.mark.parametrize("key", [field.name for field in fields(Workload) if field.name != "kind"])
def test_each_workload_key_is_a_column_and_tells_two_loads_apart_by_name(key):
    plain = Workload("w", "fixed_rate", 256, 3000, 1, 0)
    values = {"string": ("a", "b"), "boolean": (None, True)}.get(TABLES["runs"][key], (2, 3))
    loads = [replace(plain, **{key: value}) for value in values]
    assert len({titles.load_name(load, loads) for load in loads}) == 2


def test_every_documented_table_is_known():
    assert set(re.findall(r"^## (\w+)$", DOCUMENT, re.MULTILINE)) == set(TABLES)
