"""The examples in docs/guides/patterns.md."""

import ast
import re
from pathlib import Path

import pytest

MANUAL = (Path(__file__).parents[3] / "docs/guides/patterns.md").read_text()
PREAMBLE = re.search(r"```python\n(.*?)```", MANUAL, re.S)[1]
EXAMPLES = re.findall(
    r"^## ([^\n]+)\n\n```python\n(.*?)```\n\n```text\n(.*?)```", MANUAL, re.S | re.M
)


def test_no_example_goes_untested():
    assert len(EXAMPLES) == MANUAL.count("```python") - 1


@pytest.mark.parametrize(("title", "code", "printed"), EXAMPLES, ids=[e[0] for e in EXAMPLES])
async def test_an_example_prints_what_the_manual_says(endpoint, capsys, title, code, printed):
    arguments = f"{endpoint.url!r}, datagram={endpoint.datagram and 'required'!r}"
    source = PREAMBLE.replace('"nats://127.0.0.1:4222"', arguments) + code + "await client.close()"
    await eval(compile(source, title, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), {})
    assert capsys.readouterr().out == printed
