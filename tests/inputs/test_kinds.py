from collections import Counter

import pytest

from dsvm import InputError
from dsvm.inputs.kinds import Seen, doubt, guessed_kind, kind_of, usual_length

PRICES = [f"${it}" for it in range(12)]
DAYS = [f"2024-01-{it:02}" for it in range(1, 13)]


def frame_column(*parts):
    return "a", parts, {text for part in parts for text in part.texts}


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
    seen = frame_column(Seen(None, tuple(texts)))
    assert guessed_kind(Counter(texts)) == in_file
    assert kind_of(*seen) == "category"
    warning = doubt(*seen)
    assert not warning if in_file == "category" else f"looks like {in_file}s" in warning


def test_few_values_and_declared_categories_are_not_doubted():
    assert not doubt(*frame_column(Seen(None, tuple(PRICES[:10]))))
    assert not doubt(*frame_column(Seen("category", tuple(PRICES))))


def test_partitions_are_judged_together():
    numbers, words = Seen(None, ("1",), numeric=True), Seen(None, ("x",))
    assert kind_of(*frame_column(numbers, Seen("number"))) == "number"
    assert kind_of(*frame_column(numbers, words)) == "category"
    with pytest.raises(InputError, match="a category in some partitions and a date in others"):
        kind_of(*frame_column(words, Seen("date")))
    assert usual_length([Counter({2: 3, 4: 2}), Counter({4: 2})]) == 4
