"""The cause that is named is the planted one or none, and never another."""

import pytest
from planted_faults import PLANTS, outcome
from support import need_module

PROGRAMS_OF_A_KIND = 5


@pytest.mark.parametrize("framework", ["jax", "torch"])
@pytest.mark.parametrize("kind", PLANTS)
def test_the_cause_is_the_planted_one_or_none(framework, kind):
    need_module(framework)
    seeds = range(list(PLANTS).index(kind), PROGRAMS_OF_A_KIND * len(PLANTS), len(PLANTS))
    outcomes = [outcome(framework, seed) for seed in seeds]
    assert [shown for _, verdict, shown in outcomes if verdict == "wrong"] == []
    assert sum(verdict == "none" for _, verdict, _ in outcomes) <= 1
