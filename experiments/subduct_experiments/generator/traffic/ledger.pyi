from subduct_experiments.generator.recording.deliveries import MessageCounter, Schedule
from subduct_experiments.generator.traffic.messages import Messages

INBOX_SID: int

class Ledger(MessageCounter):
    def __init__(self, schedule: Schedule, *, messages: Messages, is_answered: bool) -> None:
        """If messages are answered, it is the answers that are counted and timed."""
