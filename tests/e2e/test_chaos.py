"""A short chaos run. `make bench` has the long one."""

import pytest

from benchmarks.chaos.trial import FEWEST_EVICTIONS, Trial


@pytest.mark.long
@pytest.mark.timeout(400)
def test_under_faults_of_every_kind_the_judge_finds_nothing(sandbox, tmp_path):
    verdict = Trial(sandbox, tmp_path).chaos(seed=1, seconds=20)

    assert verdict.violations == []
    assert verdict.evictions >= FEWEST_EVICTIONS
    assert verdict.faults.total() > 0
