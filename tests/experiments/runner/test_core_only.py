import dataclasses
import os

import pytest

from subduct.core.testing.replay import ReplayWorker
from subduct_experiments.errors import RunError
from subduct_experiments.plan.runs import Run
from subduct_experiments.plan.variant import Variant
from subduct_experiments.plan.workload import Workload
from subduct_experiments.runner import core_only
from subduct_experiments.runner.core_only import measure_core

CPU = min(os.sched_getaffinity(0))


def core_run(workers=1, fanout=1, payload_bytes=16, **keys):
    workload = Workload("w", "core_only", payload_bytes, 10**6, 20 * 10**6, 0, **keys)
    return Run(workload, Variant("v", "subduct", "tcp", workers=workers), fanout, 0)


@pytest.mark.parametrize(
    "keys",
    [
        {"fanout": 0},
        {"workers": 2, "fanout": 12},
        {"workers": 3, "subjects": 7, "subject_bytes": 64},
        {"subjects": 10_000},
        {"payload_bytes": 1 << 20, "fanout": 2},
    ],
    ids=str,
)
def test_the_deliveries_agree_with_the_core_s_own_count(keys):
    run = core_run(**keys)
    measured = core_only.replay_streams(run, [CPU] * run.variant.workers)
    outcome, counters = measured.outcome, measured.costs.counters
    assert outcome.sent > 0
    assert outcome.received == counters["messages_out"] == outcome.sent * run.fanout


@pytest.mark.parametrize("subjects", [7, 5000])
def test_the_reads_go_through_every_subject_equally_often(subjects):
    run = core_run(subjects=subjects)
    text = b"".join(chunk for chunk, _ in core_only._chunks(run.workload.subject, run))
    used = [text[at + 10 : at + 17] for at in range(0, len(text), run.workload.message_bytes)]
    assert sorted(map(int, used)) == sorted([*range(subjects)] * (len(used) // subjects))


def test_output_that_was_not_due_fails_the_run(monkeypatch):
    class IgnoresOneSub(ReplayWorker):
        def replay(self, client, data, times=1):
            return 0 if data == b"SUB w0001 2\r\n" else super().replay(client, data, times)

    monkeypatch.setattr(core_only, "ReplayWorker", IgnoresOneSub)
    with pytest.raises(RunError, match=r"wrote .* bytes, where .* were due"):
        core_only.replay_streams(core_run(workers=2, fanout=2), [CPU, CPU])


def test_a_failure_in_the_core_s_process_reaches_the_bench(tmp_path):
    run = core_run()
    too_large = dataclasses.replace(run.workload, payload_bytes=2 << 20)
    with pytest.raises(RunError, match="exited with status 1"):
        measure_core(dataclasses.replace(run, workload=too_large), [CPU], tmp_path)
