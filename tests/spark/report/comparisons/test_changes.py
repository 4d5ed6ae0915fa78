"""`subduct analyze NEW --against OLD`."""

import contextlib
import io
from dataclasses import replace
from unittest import mock

import pyarrow.parquet as pq
import pytest

from spark.reports import bench, case
from spark.stores import FLAT_OUT, StoreWriter
from subduct_spark.cli import commands, job
from subduct_spark.errors import AnalysisError
from subduct_spark.model.collect import build_changes, collect_table
from subduct_spark.model.results import Comparison, Results
from subduct_spark.pipeline import compare
from subduct_spark.report.comparisons import changes

pytestmark = pytest.mark.spark

ELSEWHERE = {"environment": {"cpu": "Z80"}}


def add(store, variant, *counts, **columns):
    for count in counts:
        store.add(**FLAT_OUT | columns, variant=variant, received=count, syscalls=0)


def add_bystander(store, lost):
    for _ in range(3):
        run_id = store.add(workload="beside", variant="starves", bystander_rate=200)
        flow = {"flow": "bystander", "sent": 200, "received": 200 - lost, "lost": lost}
        store.write("flows", run_id, [flow | {"generator_bound": False}])
        store.write("flow_latency", run_id, [flow | {"value_ns": 9, "count": 200}] * (not lost))


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    new, old = (StoreWriter(tmp_path_factory.mktemp(name)) for name in ("new", "old"))
    usual = (990, 1000, 1010)
    names = ("slower", "faster", "slightly", "noisy", "once", "moved", "fails", "gone", "dead")
    for variant in (*names, "lossy", "retuned", "edited"):
        add(old, variant, *usual)
    add(old, "slower", 490, 500, 510, bench_id="earlier", started_at_ms=0)
    add(new, "slower", 495, 500, 505)
    add(new, "faster", 1980, 2000, 2020)
    add(new, "slightly", 899, 900, 901)
    add(new, "noisy", 600, 800, 1100)
    add(new, "once", 10)
    add(new, "moved", 99, 100, 101, **ELSEWHERE, bench_id="elsewhere")
    add(new, "dead", 0, 0, 0, sent=1000)
    add(new, "lossy", *usual, sent=2000)
    add(new, "retuned", *usual, tuning="-l1")
    new.add_failed(**FLAT_OUT, variant="fails")
    for store, batch in (old, 1), (old, 8), (new, 1):
        add(store, "batched", *usual, batch=batch)
    new.add_failed(**FLAT_OUT, variant="batched", batch=8)
    untimed = {"workload": "far", "variant": "untimed", "separate_hosts": True}
    old.add(buckets={}, received=1000, **untimed)
    new.add_failed(**untimed)
    for store, lost in (old, 0), (new, 200):
        add_bystander(store, lost)
    for store, median_ns in ((old, 1000), (new, 3000)):
        for jitter in range(3):
            store.add(variant="later", buckets={median_ns + 10 * jitter: 5000}, syscalls=0)
    for started_at_ms, programs, counts in (1, "p1", (1, 2, 3)), (2, "p2", usual):
        code = {"commit": "c1", "bpf_hash": programs}
        add(
            new, "edited", *counts, bench_id="edited", started_at_ms=started_at_ms, environment=code
        )
    return new.folder, old.folder


@pytest.fixture(scope="module")
def compared():
    """The real `compare`, which remembers the analyses that the command gave it."""
    with mock.patch.object(job, "compare", wraps=compare) as spy:
        yield spy


@pytest.fixture(scope="module")
def outcome(spark, stores, compared, tmp_path_factory):
    out, text = tmp_path_factory.mktemp("out"), io.StringIO()
    arguments = [stores[0], "--against", stores[1], "--fail-on-regression", "--out", out]
    with contextlib.redirect_stdout(text):
        status = commands.analyze(list(map(str, arguments)))
    found = build_changes(pq.read_table(out / "report-tables/changes.parquet"))
    return status, " ".join(text.getvalue().split()), (out / "report.html").read_text(), found


def verdicts(found, metric="deliveries_per_s"):
    return {(c.variant, c.verdict) for c in found if c.metric == metric}


def test_each_case_has_its_verdict(outcome):
    found = outcome[-1]
    assert verdicts(found) == {
        *(("slower", "worse"), ("faster", "better"), ("slightly", "worse"), ("dead", "worse")),
        *(("noisy", "no change shown"), ("lossy", "no change shown"), ("once", "no interval")),
        *(("moved", "unlike machines"), ("fails", "now fails"), ("gone", "only in old")),
        *(("retuned", "only in old"), ("retuned", "only in new"), ("edited", "no change shown")),
        *(("batched", "no change shown"), ("batched", "now fails")),
    }
    assert verdicts(found, "p50_ns") == {("later", "worse"), ("starves", "no change shown")}
    assert [change.ratio for change in found if change.variant == "moved"] == [None]


def test_loss_is_a_regression_in_the_load_and_beside_it(outcome):
    found = outcome[-1]
    changed = {each for each in verdicts(found, "delivered_share") if each[1] != "now fails"}
    assert changed == {("lossy", "worse"), ("dead", "worse")}
    assert verdicts(found, "bystander_delivered_share") == {("starves", "worse")}


def test_case_that_now_fails_is_named_whatever_its_batch_or_figures(outcome):
    failing = {(c.variant, c.batch) for c in outcome[-1] if c.verdict == "now fails"}
    assert failing == {("fails", 1), ("batched", 8), ("untimed", 1)}


def test_regression_is_named_and_has_an_exit_status_of_its_own(outcome):
    status, text, html, _ = outcome
    assert status == 3
    assert "Worse: Deliveries per second case old new ratio interval" in text
    assert "throughput, slower 1,000 500 0.500x" in text
    for output in (text, html):
        assert "8 figures got worse, 1 figure got better and 3 cases began to fail" in output
        assert "the machines differ (new on Z80, 2 CPUs, Linux 0.0-test; old on Imaginary" in output


def test_newest_code_alone_stands_against_a_store_that_names_none(outcome):
    _, text, html, found = outcome
    (change,) = (each for each in found if each.variant == "edited")
    assert (change.value, change.old_value, change.tested) == (1000, 1000, True)
    for output in (text, html):
        assert "The new side ran commit c1, BPF p2; the old, code that its store does not" in output


def test_status_is_zero_unless_asked_and_never_for_an_empty_comparison(outcome):
    def status(keep, fail):
        comparison = Comparison("old", 0, [c for c in outcome[-1] if c.variant in keep])
        return commands.exit_status(Results([bench(case("a"))], comparison=comparison), fail)

    assert (status(["slower"], False), status(["noisy", "faster"], True)) == (0, 0)
    with pytest.raises(AnalysisError, match="no figure could be tested"):
        status(["once", "moved"], True)


def test_tolerance_and_other_machines_are_the_users_choice(outcome, compared):
    new, old, *_ = compared.call_args.args
    found = build_changes(collect_table(compare(new, old, tolerance=0.15, across_machines=True)))
    assert {("slightly", "no change shown"), ("moved", "worse")} < verdicts(found)
    notes = " ".join(changes.notes(Comparison("old", 0.15, found)))
    assert "which alone can explain any change" in notes
    assert "up to 15% are ignored" in notes


def test_change_of_a_peer_casts_doubt_on_the_machine(outcome):
    peers = [replace(change, broker="nats-server") for change in outcome[-1]]
    for found, doubted in ((peers, True), (outcome[-1], False)):
        assert (
            "machine's own pace" in " ".join(changes.notes(Comparison("", 0, found)))
        ) == doubted
