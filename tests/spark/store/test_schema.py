import re
from pathlib import Path

import pytest

from subduct_spark.store.schema import MARKER, TABLES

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
