"""The exceptions that a call into Spark can raise, and how to show one in a single line."""

import re

from py4j.protocol import Py4JError  # type: ignore[import-untyped]
from pyspark.errors import PySparkException

SPARK_ERRORS = (Py4JError, PySparkException, ConnectionError)


def describe_error(error: BaseException) -> str:
    """The line that matters in a Spark error, whose text is a whole Java stack trace."""
    lines = [line for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
    # Py4J puts the Java exception on the second line, after a colon.
    line = next((line for line in lines[:2] if line.startswith(": ")), lines[0])
    return re.sub(r"^(: )?([\w.]+(Exception|Error): )?", "", line).rstrip(". ")
