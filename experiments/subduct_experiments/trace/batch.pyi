import pyarrow as pa

class Batch:
    def __init__(self, keeps_payloads: bool) -> None: ...
    @property
    def rows(self) -> int: ...
    @property
    def binary_bytes(self) -> int:
        """The size of the subjects, and of any headers and payloads."""

    def parse(
        self, data: bytearray, limit: int, time_ns: int, late: bool, after_gap: bool
    ) -> tuple[int, int]:
        """Adds up to ``limit`` whole messages from the start of ``data``. Raises ProtocolError.

        Returns where it stopped, and the end of the line there if that is another operation.
        Otherwise the two are equal. ``after_gap`` is for the first message alone.
        """

    def columns(self) -> dict[str, pa.Array]:
        """For ``TraceWriter.write``. They share the batch's memory, so add nothing afterwards."""
