"""The columns of a trace's Parquet files, and the metadata that each file carries."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

VERSION = 1
METADATA_KEY = b"subduct.trace"

# Spark has no unsigned integers, and its strings are UTF-8. So a subject that is not UTF-8 is
# escaped in `subject` and whole in `raw_subject`, which is otherwise null.
COLUMNS = pa.schema(
    [
        ("time_ns", pa.int64()),
        ("subject", pa.string()),
        ("raw_subject", pa.binary()),
        ("payload_bytes", pa.int32()),
        ("header_bytes", pa.int32()),
        ("has_reply", pa.bool_()),
        ("late", pa.bool_()),
        ("after_gap", pa.bool_()),
    ]
)
COLUMNS_WITH_PAYLOADS = pa.schema([*COLUMNS, ("headers", pa.binary()), ("payload", pa.binary())])


class Gap(NamedTuple):
    """A span of Unix time from which messages may be missing."""

    from_ns: int
    to_ns: int
    cause: str


def encode_metadata(gaps: Sequence[Gap]) -> dict[bytes, bytes]:
    fields = {"version": VERSION, "gaps": [gap._asdict() for gap in gaps]}
    return {METADATA_KEY: json.dumps(fields).encode()}


def decode_gaps(metadata: Mapping[bytes, bytes] | None) -> list[Gap]:
    """Raises ValueError for metadata that is damaged or newer. A file with none has no gaps."""
    if not metadata or METADATA_KEY not in metadata:
        return []
    try:
        fields = json.loads(metadata[METADATA_KEY])
        if (version := fields["version"]) == VERSION:
            return [Gap(int(g["from_ns"]), int(g["to_ns"]), g["cause"]) for g in fields["gaps"]]
    except (ValueError, TypeError, KeyError):
        raise ValueError(f"its metadata {METADATA_KEY.decode()} is damaged") from None
    raise ValueError(
        f"it has format version {version!r}, and this release reads {VERSION}; upgrade Subduct"
    )
