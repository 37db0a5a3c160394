import numpy as np
import pytest

from dsvm.columns import batch
from dsvm.errors import InputError
from dsvm.ingestion.job import ingest
from dsvm.ingestion.readers import coding
from tests.ingestion.readers.stored import ingested, read_back, saved, table

PEOPLE = "id,full name,age\n" + "".join(f"{n:03},person {n},{n % 9}\n" for n in range(60))


@pytest.mark.parametrize(
    "days",
    [
        ("2024-01-02", "2024-03-25"),
        ("2024/01/02", "2024/03/25"),
        ("02.01.2024", "25.03.2024"),
        ("02/01/2024", "25/03/2024"),
        ("1/2/2024", "3/25/2024"),
        ("2 Jan 2024", "25 Mar 2024"),
        ("02-JAN-2024", "25-MAR-2024"),
        ('"January 2, 2024"', '"March 25, 2024"'),
        ("1/2/2024 12:00 AM", "3/25/2024 12:00 AM"),
        ("2.1.2024 0:00:00.000", "25.3.2024 0:00:00.000"),
        ("2024-01-02T01:00:00+01:00", "2024-03-25T00:00:00Z"),
    ],
)
def test_dates_in_any_spelling_become_days_since_1970(tmp_path, days):
    assert table(tmp_path, "day,a\n{},1\n,2\n{},3\n".format(*days))["day"] == [19724, None, 19807]


def test_a_first_date_in_may_or_after_noon_sets_no_wrong_format(tmp_path):
    content = "day,a\n2 May 2024 6:00 pm,1\n3 Jun 2024 6:00 am,2\n"
    assert table(tmp_path, content)["day"] == [19845.75, 19877.25]


def test_dates_that_read_both_ways_need_their_format(tmp_path):
    content = "day,a\n02/01/2024,1\n03/01/2024,2\n"
    with pytest.raises(InputError, match=r"line 2.*day or the month first.*--date-format"):
        table(tmp_path, content)
    assert table(tmp_path, content, date_format="%d/%m/%Y")["day"] == [19724, 19725]


def test_ids_and_free_text_are_refused_with_the_options_that_drop_them(tmp_path):
    with pytest.raises(InputError, match="--drop id --drop 'full name'"):
        table(tmp_path, PEOPLE)
    assert list(table(tmp_path, PEOPLE, drop=["ID", "full name"])) == ["age"]


def test_columns_aside_keep_their_text_and_dates_their_order(tmp_path):
    path = saved(tmp_path, "id,day,a\n007,25.03.2023,1\nNA,02.01.2024,2\n")
    schema, chunk = ingested(tmp_path, path, aside=["id", "day"])
    assert schema.names == ["a"]
    assert chunk.aside["id"].tolist() == ["007", "NA"]
    assert np.array_equal(chunk.aside["day"], np.array(["2023-03-25", "2024-01-02"], "M8[D]"))


def test_numbers_can_be_named_as_categories(tmp_path):
    assert table(tmp_path, "zip,a\n01,1\n1,2\n", categorical="zip")["zip"] == ["01", "1"]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (("+1", "-1"), [1, -1]),
        (("1", "0.5"), [1.0, 0.5]),
        (("TRUE", "false"), [True, False]),
        (("9007199254740993", "1"), [2**53 + 1, 1]),
        (("b", "a"), ["b", "a"]),
    ],
)
def test_labels_keep_their_type(tmp_path, labels, expected):
    y = table(tmp_path, "a,y\n1,{}\n2,{}\n".format(*labels), target="y")["y"]
    assert list(map(repr, y)) == list(map(repr, expected))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": "b"}, 'line 3, column "b": the weight is missing'),
        ({"weight": "c"}, 'line 2, column "c": a weight cannot be negative'),
        ({"target": "d"}, r'no column "d" \(from --target\). Its columns are "a", "b", "c"'),
        ({"drop": "d"}, r'no column "d" \(from --drop\)'),
        ({"target": "a", "drop": "a"}, "only one of"),
        ({"drop": ["a", "b", "c"]}, "no feature column"),
        ({"memory": "1MB"}, "Raise --memory"),
    ],
)
def test_options_that_do_not_fit_the_table_are_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        table(tmp_path, "a,b,c\n1,2,-1\n3,,1\n", **options)


def test_limits_on_columns_and_categories_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr(coding, "MAX_CATEGORIES", 2)
    with pytest.raises(InputError, match=r"limit of 2 categories\. Pass --drop b"):
        table(tmp_path, "a,b\n" + "1,x\n" * 50 + "1,y\n1,z\n", batch_bytes=40)
    monkeypatch.setattr(batch, "MAX_COLUMNS", 2)
    with pytest.raises(InputError, match="3 columns; the limit is 2"):
        table(tmp_path, "a,b,c\n1,2,3\n")


REGIONS = "a,home,y\n1,NA,NA\n-999.0,EU,EU\n,-,EU\n"


def test_the_label_na_is_a_gap_and_a_note_names_the_option_that_keeps_it(tmp_path):
    summary = ingest(saved(tmp_path, REGIONS), tmp_path / "gaps.zarr", target="y")
    assert read_back(tmp_path / "gaps.zarr")[1].y.tolist() == [None, "EU", "EU"]
    assert any("NA is a label, ingest with --na-values ''" in note for note in summary.notes)
    columns = table(tmp_path, REGIONS, target="y", na_values="")
    assert columns == {"a": [1, -999, None], "home": ["NA", "EU", "-"], "y": ["NA", "EU", "EU"]}


def test_other_marks_of_gaps_can_be_named(tmp_path):
    columns = table(tmp_path, REGIONS, target="y", na_values=["-", -999])
    assert (columns["a"], columns["home"]) == ([1, None, None], ["NA", "EU", None])


def test_appended_rows_find_their_categories_in_any_spelling(tmp_path):
    table(tmp_path, "a,b\n1.0,True\n1.1,NA\n", categorical="a", na_values="")
    columns = table(tmp_path, "a,b\n1,TRUE\n1.10,NA\n", append=True)
    assert columns == {"a": ["1.0", "1.1", "1.0", "1.10"], "b": ["True", "NA"] * 2}


@pytest.mark.parametrize("date_format", [None, "%Y-%m-%d %H:%M:%S %Z", "%Y-%m-%d %H:%M:%S.%f UTC"])
def test_bigquerys_times_are_read_with_and_without_a_fraction(tmp_path, date_format):
    text = "at,x\n2024-03-16 01:59:59 UTC,1\n2024-03-17 11:00:02.25 UTC,2\n"
    days = table(tmp_path, text, date_format=date_format)["at"]
    assert np.multiply(days, 86_400) == pytest.approx([1710554399, 1710673202.25], abs=1e-3)
