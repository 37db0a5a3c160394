from collections import Counter

import pytest

from tests.runtime import simulation


@pytest.mark.slow
def test_fits_end_certified_whatever_fails_between_two_messages():
    executors = [simulation.run(seed) for seed in range(24)]
    faults = sum((it.faults for it in executors), Counter())
    assert min(faults[it] for it in simulation.FAULTS) >= 10
    assert all(it.relayed for it in executors)
