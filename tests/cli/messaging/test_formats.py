"""Reading the lines of `pub --json`."""

import pytest

from subduct.cli.messaging import formats


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        (b"\xff", "not a JSON object"),
        (b"[" * 9000, "not a JSON object"),
        (b'{"payload":"x"}', "'payload' is no field"),
        (b'{"data":1}', "'data' is not a string"),
        (b'{"headers":{"A":["b"]}}', "object of strings"),
        (b'{"data":"","data_base64":""}', "both"),
        (b'{"data":"\\ud800"}', "not valid Unicode"),
        (b'{"data_base64":"!"}', "not base64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_line_that_is_no_message_is_rejected(line, complaint):
    with pytest.raises(ValueError, match=complaint):
        formats.from_json(line)
