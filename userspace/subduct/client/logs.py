"""The logger on which the client warns of trouble that it handles by itself."""

import logging
import math
import time

log = logging.getLogger("subduct.client")

REPEAT_AFTER_S = 10.0


class RateLimitedWarning:
    """A warning about trouble that may recur with every message, and must not fill the log."""

    def __init__(self, line: str) -> None:
        self._line = line
        self._logged_at = -math.inf

    def log(self, *args: object) -> None:
        if (now := time.monotonic()) - self._logged_at >= REPEAT_AFTER_S:
            self._logged_at = now
            log.warning(self._line, *args)
