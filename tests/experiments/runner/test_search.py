import pytest

from subduct_experiments.errors import Overload, RunError
from subduct_experiments.generator.recording.outcome import Outcome
from subduct_experiments.runner.measurement import Measurement
from subduct_experiments.runner.search import search


def outcome(latency_ns=500, lost=0, duration_ns=10**9, **more):
    return Measurement(
        Outcome(duration_ns, 9, 9, lost, latency=[(latency_ns, 9)], **more), None, {}
    )


def overload(**keywords):
    raise Overload("too much", **keywords)


@pytest.fixture
def find(make_run):
    def find(start, limit, beyond):
        run = make_run(kind="search", rate=start, max_latency_ns=1000, percentile=99)
        run = run.with_workload(duration_ns=10**9)
        return search(run, lambda step: outcome() if step.workload.rate <= limit else beyond())

    return find


@pytest.mark.parametrize("start", [1000, 77_000, 5_000_000])
@pytest.mark.parametrize(
    ("beyond", "verdict", "by_generator"),
    [
        (lambda: outcome(1001), "too slow", False),
        (lambda: outcome(lost=1), "lost messages", False),
        (lambda: outcome(9000, generator_bound=True, lag=[(8000, 9)]), "too slow", True),
        (lambda: outcome(duration_ns=11 * 10**8), "fell behind", False),
        (overload, "too much", False),
        (lambda: overload(by_generator=True), "too much", True),
    ],
)
def test_it_ends_within_a_twentieth_of_the_limit(find, start, beyond, verdict, by_generator):
    found = find(start, 77_000, beyond)
    assert 77_000 / 1.05 <= found.found_rate <= 77_000
    assert {step.verdict for step in found.steps if step.rate > 77_000} == {verdict}
    assert found.outcome.generator_bound == by_generator


def test_a_bound_that_nothing_keeps_fails_the_run(find):
    with pytest.raises(RunError, match=r"no rate from 1,000/s down to 125/s passed: too slow"):
        find(1000, 0, lambda: outcome(2000))


def test_a_fault_that_is_not_overload_ends_the_search(find):
    def die():
        raise RunError("the broker died")

    with pytest.raises(RunError, match="died"):
        find(1000, 5000, die)
