from inductor_decomps import rules
from inductor_decomps.codegen import schedules
from tests.conftest import claimed_schedules


def test_the_ci_tier_reaches_every_schedule(ci_tier):
    """A case that claims a schedule fails unless it uses it."""
    for name in rules.NAMES:
        rules.load(name)
    assert schedules.KINDS and set().union(*map(claimed_schedules, ci_tier)) >= schedules.KINDS
