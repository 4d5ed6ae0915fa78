"""The examples in docs/guides/client.md."""

import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("index", [0, 1], ids=["asyncio", "blocking"])
def test_an_example_prints_what_the_manual_says(broker, index):
    manual = (Path(__file__).parents[2] / "docs/guides/client.md").read_text()
    code, printed = re.findall(r"```python\n(.*?)```.*?```text\n(.*?)```", manual, re.S)[index]
    code = code.replace("nats://127.0.0.1:4222", broker.url)
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == printed
