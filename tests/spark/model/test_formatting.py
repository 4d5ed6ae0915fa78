"""How numbers are rounded."""

import pytest

from subduct_spark.model import formatting


@pytest.mark.parametrize(
    ("formatter", "value", "text"),
    [
        (formatting.number, 0.012345, "0.0123"),
        (formatting.number, 9.996, "10.0"),
        (formatting.number, 123_456, "123,000"),
        (formatting.scaled, 999_600, "1.00M"),
        (formatting.percent, 0, "0%"),
        (formatting.percent, 1e-9, "<0.1%"),
        (formatting.percent, 0.99999, ">99.9%"),
        (formatting.percent, None, "-"),
        (formatting.kernel_share, 0.98999, "98.99%"),
        (formatting.kernel_share, 0.99, "99.00%"),
        (formatting.kernel_share, 0.999, "99.90%"),
        (formatting.kernel_share, 1 - 1e-15, "99.99%"),
        (formatting.kernel_share, 1e-9, "<0.01%"),
    ],
)
def test_rounding_does_not_mislead(formatter, value, text):
    assert formatter(value) == text
