import pytest

from dsvm.columns.schema import Column, new_categories


@pytest.mark.parametrize(
    "texts",
    [
        ("1", "1.0", "1.00"),
        ("true", "True", "TRUE"),
        ("0.00001", "1e-05"),
        ("10000000000000000", "1e+16"),
        ("2024-01-02", "2024-01-02 00:00:00", "2024-01-02T00:00:00.000000"),
        ("Köln Süd", "Ko\u0308ln\u00a0Süd"),
    ],
)
def test_the_spellings_of_one_value_are_one_category(texts):
    assert len(new_categories(texts)) == 1
    for known in texts:
        assert Column("a", "category", ("other", known)).codes(texts) == [1] * len(texts)


def test_codes_versions_and_letter_case_stay_apart():
    texts = ["01", "1", "1.1", "1.10", "100000", "1E5", "A", "a", "true"]
    assert list(new_categories(texts)) == texts


def test_a_saved_model_with_two_spellings_keeps_both():
    assert Column("a", "category", ("1", "1.0")).codes(["1.0", "1", "2"]) == [1, 0, -1]
