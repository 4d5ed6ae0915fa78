"""A message behaves like a plain record."""

import copy

from subduct.client import Message


def test_a_copy_is_equal_and_can_respond():
    message = Message("a", b"x", "back", {"Key": "value"}, None, lambda *sent: sent)
    other = copy.copy(message)
    assert other == message and other is not message
    assert other.respond(b"y") == ("back", b"y", None)
