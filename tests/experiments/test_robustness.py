from subduct_experiments.plan.variant import Variant
from subduct_experiments.robustness import (
    JOBS,
    MAX_PENDING,
    measure_cpu_ns,
    measure_throughput,
    started,
)

SUBDUCT = Variant("Subduct", "subduct", "tcp")
# For each job at a size of 100: the messages that it publishes, and the deliveries that they make.
TRAFFIC = {
    "Subscribe to one subject, and unsubscribe": (0, 0),
    "... with 20 messages in between": (20, sum(range(10, 101, 10)) + sum(range(0, 100, 10))),
    "... with a message to another subject after each": (200, 0),
    "Subscribe to one subject, and hang up": (1, 100),
    "Join one queue group, and leave": (0, 0),
    "... with a message after each": (200, 199),  # The last finds the group empty.
    "Replace each member, beside wildcards, likewise": (100, 300),  # Two groups, and `>`.
    "A deep wildcard and a message, 200 times": (200, 200),
    "Wildcards that all match 20 messages": (20, 2000),
    "A message that arrives a byte at a time": (1, 1),
}


def test_the_broker_carries_out_every_job_and_only_that_work_is_timed():
    traffic = {}
    with started(SUBDUCT) as ((driver, process), address):
        for job in JOBS:
            before, before_ns = driver.state().counters, process.cpu_ns()
            job_ns = measure_cpu_ns(job, 100, process, address)
            assert 0 < job_ns < process.cpu_ns() - before_ns
            after = driver.state().counters
            names = "messages_in", "messages_out"
            traffic[job.name] = tuple(after[name] - before[name] for name in names)
    assert traffic == TRAFFIC


def test_the_benchmarks_stuck_subscriber_gets_the_load_and_is_cut_off():
    pace = measure_throughput(SUBDUCT, stuck=1, seconds=60, max_bytes=MAX_PENDING * 5 // 4)
    assert pace.cut_off == 1 and pace.peak_bytes > MAX_PENDING // 2
