"""The example in docs/guides/client.md."""

import re
import subprocess
import sys
from pathlib import Path


def test_the_manuals_example_prints_what_the_manual_says(broker):
    manual = (Path(__file__).parents[2] / "docs/guides/client.md").read_text()
    code, printed = re.search(r"```python\n(.*?)```.*?```text\n(.*?)```", manual, re.S).groups()
    code = code.replace("nats://127.0.0.1:4222", broker.url)
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == printed
