import numpy as np
import pytest

from dsvm.errors import InputError
from dsvm.ingestion.readers.header import is_header
from tests.ingestion.readers.stored import table

SPECTRA = "0.31,0.29,0.33\n0.35,0.28,0.3\n"


def test_numbers_above_the_index_of_pandas_are_a_header(tmp_path):
    columns = table(tmp_path, ",900,902\n0,0.31,0.29\n1,0.35,0.28\n", drop="column1")
    assert columns == {"900": [0.31, 0.35], "902": [0.29, 0.28]}


@pytest.mark.parametrize(
    "content",
    [
        ",900,902,904\n0,0.31,0.29,0.33\n",
        ",900,902,904\n17,0.31,0.29,0.33\n4,0.35,0.28,0.3\n",
        "900,902,904\n" + SPECTRA,
        "4000.5,3998.1,3995.9\n" + SPECTRA,
        "0,1,2\n" + SPECTRA,
        "2019,2020,2021\n5100,5000,5300\n90000,91000,89000\n70000,3000,8000\n",
        "red,big,yes\nblue,small,no\ngreen,tiny,yes\n",
        "2024-01-02,red\n2024-01-03,blue\n",
        "colour,size\nred,big\ncolour,size\nblue,small\n",
    ],
)
def test_a_first_row_that_could_be_either_is_refused_until_the_user_says(tmp_path, content):
    with pytest.raises(InputError, match=r"line 1 could be a header or a row.*--no-header"):
        table(tmp_path, content)
    for header in True, False:
        first, *_ = table(tmp_path, content, header=header).values()
        assert len(first) == content.count("\n") - header


@pytest.mark.parametrize("first", ["#DIV/0!,1,1", "about 5,2,1", "none,0.3,0.31"])
def test_a_bad_cell_does_not_turn_the_first_row_into_a_header(tmp_path, first):
    with pytest.raises(InputError, match="line 1 could be a header or a row"):
        table(tmp_path, f"{first}\n{SPECTRA}")


@pytest.mark.parametrize("first", ["y,900.5,902.5", "gene,7157,672", "y,0,1"])
def test_a_name_among_numbers_makes_a_header(tmp_path, first):
    assert list(table(tmp_path, f"{first}\n{SPECTRA}")) == first.split(",")


def test_text_in_every_column_loses_no_row_and_keeps_a_header(tmp_path):
    rows = "p,x\ne,x\np,b\n"
    assert table(tmp_path, rows) == {"column1": [*"pep"], "column2": [*"xxb"]}
    assert table(tmp_path, "class,cap\n" + rows) == {"class": [*"pep"], "cap": [*"xxb"]}


@pytest.mark.parametrize("width", [2, 3, 4, 8])
def test_ordinary_rows_of_numbers_are_rows(width):
    draw = np.random.default_rng(width)
    for _ in range(30):
        for values in draw.normal(size=(40, width)).round(3), draw.integers(1, 6, (40, width)):
            first, *below = values.astype(str).tolist()
            assert is_header(first, below, {""}) is False


@pytest.mark.parametrize("separator", [" ", ",", "\t"])
@pytest.mark.parametrize("quote", ['"', ""])
@pytest.mark.parametrize("labels", [("1", "2", "3"), ("Mazda", "Fiat", "Volvo")])
def test_the_header_of_rs_write_table_is_one_cell_short(tmp_path, separator, quote, labels):
    rows = [["'x'", "'kind'"], *([f"'{it}'", f"{at}.5", "'a'"] for at, it in enumerate(labels))]
    text = "".join(separator.join(row) + "\n" for row in rows).replace("'", quote)
    for options in {}, {"header": True}, {"skip_rows": 0}:
        assert table(tmp_path, text, **options) == {"x": [0.5, 1.5, 2.5], "kind": ["a"] * 3}


def test_a_title_that_is_one_cell_short_is_no_such_header(tmp_path):
    assert table(tmp_path, "My cars\nn x z\n1 2 3\n2 2 4\n") == {
        "n": [1, 2],
        "x": [2, 2],
        "z": [3, 4],
    }
