"""The tidy tables as files."""

import csv
import io

import pyarrow as pa
import pyarrow.parquet as pq

from subduct_spark.report.output import table_files


def test_labels_stay_text_in_a_spreadsheet():
    labels = ["=1+1", "+a", "-l1", "@x", "\t=1", " =1", "\uff1d1", "a;=1", 'é "b"\n']
    table = pa.table({"label": labels, "list": [[each] for each in labels], "n": [-1.5] * 9})
    files = table_files({"t": table}, with_csv=True)
    _, *rows = csv.reader(io.StringIO(files["t.csv"].decode("utf-8-sig"), newline=""))
    safe = [f"'{label}" for label in labels[:7]] + labels[7:]
    assert rows == [[label, label, "-1.5"] for label in safe]
    assert b'"a;=1"' in files["t.csv"]
    assert pq.read_table(io.BytesIO(files["t.parquet"]))["label"].to_pylist() == labels
