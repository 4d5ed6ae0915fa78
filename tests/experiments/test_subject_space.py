import os
import sys

import pytest

from subduct_experiments.subject_space import cases, main
from subduct_experiments.testbed.link import Link
from subduct_experiments.testbed.topology import back_to_back


@pytest.mark.kernel
def test_every_case_runs_and_the_kernel_serves_its_traffic():
    first, second = sorted(os.sched_getaffinity(0))[:2]
    with back_to_back(Link((second,), (first,))) as testbed:
        figures = [measure(testbed) for measure in cases(100, 0.3).values()]
    shares = [each["%"] for each in figures if "%" in each]
    assert len(shares) == 6 and min(shares) > 95
    assert all(value > 0 for each in figures for value in each.values())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--repeats 0", "--repeats needs"),
        ("--seconds 0", "--seconds needs"),
        ("--seconds nan", "--seconds needs"),
        ("--seconds inf", "--seconds needs"),
        ("--subscriptions -5", "--subscriptions needs"),
        ("--only (", "needs a regular expression"),
        ("--only nothing", "Replies to UNSUB counts"),
    ],
)
def test_a_bad_argument_is_refused_before_any_run(arguments, message, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["subject_space", *arguments.split()])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert message in capsys.readouterr().err
