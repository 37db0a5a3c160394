from collections import Counter

import pytest

from dsvm import InputError
from dsvm.inputs.kinds import Seen, doubt, kind_of, usual_length

PRICES = [f"${it}" for it in range(12)]
DAYS = [f"2024-01-{it:02}" for it in range(1, 13)]


@pytest.mark.parametrize(
    ("texts", "in_file"),
    [
        (PRICES, "number"),
        ([*PRICES, "free", "soon", "ask"], "number"),
        ([*PRICES, "free", "soon", "ask", "sold"], "category"),
        (DAYS, "date"),
        ([*"abcdefghijkl"], "category"),
    ],
)
def test_a_frames_text_is_doubted_where_a_files_would_be_read_otherwise(texts, in_file):
    seen = [Seen(None, Counter(texts))]
    assert kind_of("a", seen, in_file=True) == in_file
    assert kind_of("a", seen) == "category"
    warning = doubt("a", seen)
    assert not warning if in_file == "category" else f"looks like {in_file}s" in warning


def test_few_values_and_declared_categories_are_not_doubted():
    assert not doubt("a", [Seen(None, Counter(PRICES[:10]))])
    assert not doubt("a", [Seen("category", Counter(PRICES))])


def test_partitions_are_judged_together():
    numbers, words = Seen(None, {"1": 1}, numeric=True), Seen(None, {"x": 1})
    assert kind_of("a", [numbers, Seen("number")]) == "number"
    assert kind_of("a", [numbers, words]) == "category"
    with pytest.raises(InputError, match="a category in some partitions and a date in others"):
        kind_of("a", [words, Seen("date")])
    assert usual_length([Seen("number", lengths={2: 3, 4: 2}), Seen("number", lengths={4: 2})]) == 4
