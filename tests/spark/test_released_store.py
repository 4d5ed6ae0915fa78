"""Some real runs as the first release stored them, and the figures that it gave for them."""

import json
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

FOLDER = Path(__file__).parent / "released"
# The first release lacked the one, and tables.json has no figure of the other.
UNRECORDED_METRICS = ["min_messages_per_syscall", "p99_ns"]


@pytest.mark.spark
def test_store_of_the_first_release_opens_whole_with_the_same_ids_and_figures(released):
    assert "link" not in pq.read_schema(FOLDER / "store/runs/packed.parquet").names
    _, out, results = released
    assert (results.notices, len(results.benches)) == ([], 1)
    for name, expected in json.loads((FOLDER / "tables.json").read_text()).items():
        table = pq.read_table(out / f"report-tables/{name}.parquet")
        if name == "ratios":
            table = table.filter(~pc.field("metric").isin(UNRECORDED_METRICS))
        found = [list(row.values()) for row in table.select(expected["columns"]).to_pylist()]
        for row in expected["rows"]:
            assert [pytest.approx(x) if isinstance(x, float) else x for x in row] in found, name
        assert len(found) == len(expected["rows"]), name
    page = (out / "report.html").read_text()
    assert "The kernel beats userspace in latency" in page
    assert "A veth is not a NIC" in page
