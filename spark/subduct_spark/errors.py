"""The only exception that the analysis reports to its user."""


class AnalysisError(Exception):
    """The message is one line, which names the cause and says what to do about it."""
