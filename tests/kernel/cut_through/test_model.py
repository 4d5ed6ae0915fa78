"""The rules of cut-through keep each stream exact in any interleaving, and each is needed."""

import pytest

from kernel.cut_through.model import RULES, Model

SEEDS = range(400)


def test_no_interleaving_changes_what_a_client_reads():
    assert sum(Model(seed).run().served for seed in SEEDS) > 5 * len(SEEDS)


@pytest.mark.parametrize("rule", RULES)
def test_the_same_seeds_find_a_fault_when_a_rule_is_taken_out(rule):
    with pytest.raises(AssertionError):
        for seed in SEEDS:
            Model(seed, without=rule).run()
