"""Encodes histograms by hand, runs `subduct import`, and reads back what it stored."""

import base64
import struct
import zlib

import pyarrow.parquet as pq

from subduct_spark.cli import import_logs


def run_import(capsys, store, *arguments, unit="us"):
    status = import_logs([*map(str, arguments), "--out", str(store), "--unit", unit])
    return status, "".join(capsys.readouterr())


def stored_runs(store):
    paths = (store / "runs").iterdir()
    return sorted((r for path in paths for r in pq.read_table(path).to_pylist()), key=repr)


def compressed(cookie, body):
    packed = zlib.compress(struct.pack(">I", cookie) + body)
    return struct.pack(">II", cookie + 1, len(packed)) + packed


def v2(varints, digits=3, offset=0, ratio=1.0):
    header = struct.pack(">iiiqqd", len(varints), offset, digits, 1, 2**62, ratio)
    return compressed(0x1C849313, header + varints)


def as_base64(data):
    return base64.b64encode(data).decode()
