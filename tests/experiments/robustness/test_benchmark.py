from subduct_experiments.plan import Variant
from subduct_experiments.robustness.scaling import JOBS, measure_cpu_ns
from subduct_experiments.robustness.server import started
from subduct_experiments.robustness.stuck import MAX_PENDING, measure_pace

SUBDUCT = Variant("Subduct", "subduct", "tcp")


def test_the_broker_takes_the_script_of_every_job():
    with started(SUBDUCT) as server:
        assert all(measure_cpu_ns(job, 100, *server) for job in JOBS)


def test_the_benchmarks_stuck_subscriber_gets_the_load_and_is_cut_off():
    pace = measure_pace(SUBDUCT, stuck=1, seconds=60, most_bytes=MAX_PENDING * 5 // 4)
    assert pace.cut_off == 1 and pace.peak_bytes > MAX_PENDING // 2
