from random import Random

import pytest

from harness.subject_model import is_permitted, random_rules, random_subject
from subduct_kernel.table.permissions import PublishRules, compile_permissions


def table_allows(entries, subject):
    text = subject + b" "
    keys = (text[:size] for size in range(len(text), -1, -1))
    return bool(
        next((entries[key] for key in keys if key in entries), 0) >> subject.count(b".") & 1
    )


@pytest.mark.parametrize("seed", range(5))
def test_the_table_never_allows_more_than_the_rules_and_is_exact_without_inner_stars(seed):
    random, exact = Random(seed), 0
    for _ in range(200):
        rules = random_rules(random)
        allow, deny = ([each.encode() for each in part or ()] for part in (rules.allow, rules.deny))
        entries = compile_permissions(PublishRules(rules.allow and tuple(allow), tuple(deny)))
        is_simple = not any(b"*." in pattern for pattern in allow + deny)
        for subject in (random_subject(random) for _ in range(50)):
            if b"" not in subject.split(b"."):
                assert table_allows(entries, subject) <= is_permitted(rules, subject)
                if is_simple:
                    exact += 1
                    assert table_allows(entries, subject) == is_permitted(rules, subject)
    assert exact > 1000
