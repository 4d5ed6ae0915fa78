from subduct_experiments.generator.traffic.layout import Layout
from subduct_experiments.plan.replay import Recording
from subduct_experiments.plan.runs import Run
from subduct_experiments.plan.workload import Workload

class Messages:
    layout: Layout
    def inbox_of(self, publisher: int) -> bytes:
        """Returns the wildcard that matches all of a publisher's reply subjects."""

class DrawnMessages(Messages):
    def __init__(self, layout: Layout, run: Run) -> None: ...
    def interests(self) -> list[bytes]:
        """Returns what is subscribed to, in the order of the interests' numbers."""

class TracedMessages(Messages):
    def __init__(self, layout: Layout, workload: Workload, recording: Recording) -> None: ...
    def interests(self) -> list[bytes]: ...
