"""Tables of very many columns stay within the budget."""

import pytest

from tests.benchmarks.forms import write_wide
from tests.benchmarks.ingest import measure

BUDGET = 64 * 10**6


@pytest.mark.slow
def test_twenty_thousand_columns_are_ingested_within_the_budget(tmp_path):
    def peak(columns, size):
        write_wide(path := tmp_path / f"{columns}.csv", columns, size)
        options = "--target", "label", "--memory", BUDGET
        return measure(
            "-m", "dsvm", "ingest", path, path.with_suffix(".zarr"), *options
        ).total_bytes

    interpreter = peak(3, 100)
    assert peak(20_000, BUDGET) - interpreter <= BUDGET
