"""Splitting payloads into batches."""

from subduct.client.protocol import batching


def test_batches_keep_order_and_set_apart_what_cannot_fit():
    payloads = [b"aaa", b"bbb", b"c", b"d" * 9, b"e"]
    assert list(batching.batches(payloads, 10)) == [[b"aaa", b"bbb"], [b"c"], [b"d" * 9], [b"e"]]
    assert [len(batch) for batch in batching.batches([b""] * 300, 8000)] == [255, 45]
