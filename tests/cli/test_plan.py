import re

import pytest

from tests.cli.tables import SHOP, files

pytestmark = pytest.mark.usefixtures("here")

JOB = ["shop.csv", "m.zarr", *SHOP]


def test_few_rows_are_all_fitted_so_their_support_vectors_are_known(dsvm):
    estimate = dsvm.train(*JOB, "--plan")["estimate"]
    vectors = dsvm.train(*JOB)["support_vectors"]
    assert estimate["support_vectors_range"] == [vectors, vectors]
    assert (estimate["sample_rows"], estimate["workers_worth_having"]) == (240, 1)
    assert dsvm.train(*JOB, "--plan", "--sample", 100)["estimate"]["sample_rows"] == 100


@pytest.mark.parametrize("command", ["train", "tune"])
def test_the_estimate_is_printed_and_nothing_is_written(dsvm, command):
    status, out, _ = dsvm(command, *JOB, "--plan", "--workers", 0)
    assert status == 0
    assert re.search(r"^time +[\d.]+ s +[\d.]+ s to [\d.]+ s", out, re.M)
    assert "Workers worth having: " in out
    assert files() == ["shop.csv"]


def test_a_search_costs_more_than_a_fit_and_any_candidate_may_win(dsvm):
    options = ["--gamma", 0.1, "--plan", "--workers", 0]
    search = dsvm.json("tune", *JOB, "-C", "0.01,100", "--folds", 100, *options)["estimate"]
    fit = dsvm.json("train", *JOB, *options)["estimate"]
    same = *JOB, "--gamma", 0.1, "--class-weight", "balanced"
    ends = [dsvm.train(*same, "-C", C)["support_vectors"] for C in (0.01, 100)]
    assert search["support_vectors_range"] == sorted(ends)
    assert search["seconds"] > 5 * fit["seconds"]
