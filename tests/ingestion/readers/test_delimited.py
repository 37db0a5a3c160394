import bz2
import csv
import gzip
import io
import lzma
import random
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dsvm.errors import InputError
from dsvm.ingestion.readers import delimited, files
from tests.ingestion.readers.stored import as_columns, ingested, saved, table

CLEAN = "a,b,y\n1.5,New York,no\n-2.25,Köln,yes\n3,Köln,no\n"
COLUMNS = {"a": [1.5, -2.25, 3], "b": ["New York", "Köln", "Köln"], "y": ["no", "yes", "no"]}
SEMICOLONS = CLEAN.replace(",", ";")
SAVED_OTHERWISE = {
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "all quoted": "".join(
        '"' + line.replace(".", ",").replace(";", '";"') + '"\n' for line in SEMICOLONS.splitlines()
    ),
    "bars": CLEAN.replace(",", "|"),
    "decimal comma": SEMICOLONS.replace(".", ","),
    "quoted decimal comma": CLEAN.replace("1.5", '"1,5"').replace("-2.25", '"-2,25"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line break": CLEAN.rstrip(),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n"),
    "rows of separators": CLEAN.replace("no\n", "no\n,,\n"),
    "early row of spaces": CLEAN.replace("y\n", "y\n   \n", 1),
    "title": "Sales in 2024\n\n" + CLEAN,
    "padded title": "Title,,\n" + CLEAN,
    "spaces around cells": CLEAN.replace(",", " , "),
    "quotes after spaces": CLEAN.replace("Köln", '"Köln"').replace(",", ", "),
    "closing separators": CLEAN.replace("\n", ",\n"),
    "no-break space": CLEAN.replace("New York", "New\u00a0York"),
    "spaces": CLEAN.replace("New York", '"New York"').replace(",", " "),
    "aligned": '  a    b   y\r\n 1.5  "New York"  no \r\n-2.25  Köln  yes\r\n 3 \tKöln no',
    "stray tabs": CLEAN.replace("New York", '"New York"')
    .replace(",", "\t")
    .replace("5\t", "5\t\t"),
    "decomposed letter": CLEAN.replace("ö", "o\u0308", 1),
}


@pytest.fixture(params=["narrow", "wide"])
def either_parser(request, monkeypatch):
    if request.param == "wide":
        monkeypatch.setattr(delimited, "WIDE", 1)


@pytest.mark.usefixtures("either_parser")
@pytest.mark.parametrize("way", SAVED_OTHERWISE)
def test_a_table_saved_another_way_gives_the_same_rows(tmp_path, way):
    assert table(tmp_path, SAVED_OTHERWISE[way], target="Y") == COLUMNS


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


@pytest.mark.parametrize(
    ("suffix", "pack"),
    [("gz", gzip.compress), ("bz2", bz2.compress), ("xz", lzma.compress), ("zst", zstd)],
)
def test_a_compressed_file_is_read_whole_or_refused(tmp_path, suffix, pack):
    packed = pack(CLEAN.encode())
    assert table(tmp_path, packed, f"data.csv.{suffix}", target="y") == COLUMNS
    with pytest.raises(InputError, match=rf"data\.csv\.{suffix} cannot be read"):
        table(tmp_path, packed[:-12], f"data.csv.{suffix}", target="y")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_until_it_is_named(tmp_path, encoding):
    with pytest.raises(InputError, match="--encoding"):
        table(tmp_path, CLEAN.encode(encoding))
    assert table(tmp_path, CLEAN.encode(encoding), target="y", encoding=encoding) == COLUMNS


def test_a_fraction_after_many_integers_keeps_its_value(tmp_path):
    columns = table(tmp_path, "a,y\n" + "1,2\n" * 100_000 + "2.7,0.1\n", target="y", memory="16MB")
    assert (columns["a"][-2:], columns["y"][-2:]) == ([1, 2.7], [2, 0.1])


def test_a_late_first_quoted_cell_loses_its_quotes(tmp_path):
    assert table(tmp_path, "a,b\n" + "1,x\n" * 30_000 + '2,"y, z"\n')["b"][-1] == "y, z"


def test_markers_of_gaps_leave_a_column_numeric(tmp_path):
    assert table(tmp_path, "a,b\nNA,1\n 2.5 ,?\n,3\n") == {
        "a": [None, 2.5, None],
        "b": [1, None, 3],
    }


def test_a_file_without_a_header_loses_no_row(tmp_path):
    assert table(tmp_path, "1,5;2,5\n3,5;4,5\n", separator=";") == {
        "column1": [1.5, 3.5],
        "column2": [2.5, 4.5],
    }


def test_a_header_with_an_empty_name_is_no_title(tmp_path):
    assert table(tmp_path, "a,,c\n1,2,3\n") == {"a": [1], "column2": [2], "c": [3]}


def test_skip_rows_passes_over_a_title_as_wide_as_the_table(tmp_path):
    assert table(tmp_path, "made,by,me\n" + CLEAN, target="y", skip_rows=1) == COLUMNS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n3,4\n5,6,7\n", r"data\.csv, line 4 has 3 cells"),
        ("a,b\n1,2,3\n3,4\n5,6\n", r"data\.csv, line 2 has 3 cells"),
        ("a,b,c\n1\n3,4,5\n5,6,7\n", r"data\.csv, line 2 has 1 cells"),
        ("1,2\n3,4,5\n5,6,7\n", r"line 1 does not fit"),
        ('a,b\n1,x\n2,"y\n3,z\n', r"line 3 opens a quote"),
        ('a,b\n1,"x\ny"\n\n2,z\noops,z\n', r'line 6, column "a": "oops"'),
        ("a,b\n1,2\ninf,3\n", r'line 3, column "a": infinite'),
        ('a,b\n"1,200.5",2\n3.5,4\n', "thousands separators"),
        ("a;b\n1,500;2\n2,250;4\n", "--decimal"),
        ("1,5;2,5\n3,5;4,5\n", "--separator"),
        ("a,a\n1,2\n", '2 columns named "a"'),
        ("a,b\n", "no rows"),
        ("", "no rows"),
        ("PK\x03\x04", "spreadsheet"),
        (gzip.compress(b"a,b\n1,2\n", mtime=0), r"compressed by gzip\. End its name in \.gz"),
        ('{"a": 1, "b": 2}\n', "is JSON"),
        ("<!DOCTYPE html>\n<p>Log in, please</p>\n", "is a web page"),
        ("a  b\n1  2\n3  4  5\n6  7\n", r"data\.csv, line 3 has 3 cells"),
    ],
)
@pytest.mark.usefixtures("either_parser")
def test_a_malformed_or_ambiguous_file_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        table(tmp_path, content)
    assert not (tmp_path / "store.zarr").exists()


def test_a_bad_cell_in_a_late_part_is_reported_with_its_line_in_the_file(tmp_path):
    with pytest.raises(InputError, match='line 502, column "b"'):
        table(tmp_path, "a,b\n" + "1,2\n" * 500 + "1,x\n", batch_bytes=100, part_bytes=600)
    assert not (tmp_path / "store.zarr").exists()


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_LINE_BYTES", 2**20)
    with pytest.raises(InputError, match="line 2 is longer than the limit"):
        table(tmp_path, "a,b\n" + "1" * 2**21)


def test_brackets_and_equals_signs_in_a_path_are_only_text(tmp_path):
    saved(tmp_path, "a,b\n9,9\n", "a=7/g1.csv")
    assert table(tmp_path, "a,b\n1,2\n", "a=7/g[1].csv") == {"a": [1], "b": [2]}


@pytest.mark.parametrize("given", ["parts", "parts/*.csv"])
def test_parts_are_read_in_natural_order_and_matched_by_name(tmp_path, given):
    saved(tmp_path, "a,b\n1,2\n", "parts/2.csv")
    saved(tmp_path, "B;A\n4;3\n", "parts/10.csv")
    saved(tmp_path, "done", "parts/_SUCCESS")
    assert as_columns(*ingested(tmp_path, tmp_path / given)) == {"a": [1, 3], "b": [2, 4]}


@pytest.mark.parametrize(
    ("second", "message"),
    [("a,c\n1,2\n", r'2\.csv has no column "b"'), ("a,b,c\n1,2,3\n", "--drop c")],
)
def test_a_part_with_other_columns_is_refused(tmp_path, second, message):
    parts = [saved(tmp_path, "a,b\n1,2\n", "1.csv"), saved(tmp_path, second, "2.csv")]
    with pytest.raises(InputError, match=message):
        ingested(tmp_path, parts)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.usefixtures("either_parser")
def test_generated_tables_round_trip_however_they_are_cut(tmp_path, seed):
    draw = random.Random(seed)
    words = ["plain", "two words", 'say "hi"', "a,b;c", "two\nlines", "é\t中"]
    rows = range(draw.randint(20, 80))
    columns = {
        "real": [draw.gauss(0, 1) * 10 ** draw.randint(-9, 9) for _ in rows],
        "word's": [draw.choice([*words, None]) for _ in rows],
        "count": [draw.choice([None, draw.randint(-99, 99), 7]) for _ in rows],
        "y": [draw.choice(words) for _ in rows],
    }
    separator, decimal = draw.choice([",.", ";.", ";,", "\t.", "\t,", "|."])
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=draw.choice(["\n", "\r\n"]))
    writer.writerow(columns)
    for real, *others in zip(*columns.values(), strict=True):
        writer.writerow([repr(real).replace(".", decimal), *others])
    sizes = {"batch_bytes": draw.randint(300, 900), "part_bytes": draw.randint(400, 2000)}
    assert table(tmp_path, text.getvalue(), target="y", **sizes) == columns


@pytest.mark.usefixtures("either_parser")
def test_a_cut_inside_a_quoted_cell_changes_nothing(tmp_path):
    cell = "1,x\n" * 100 + "end"
    columns = table(tmp_path, f'a,b\n1,x\n2,"{cell}"\n3,x\n', part_bytes=100, batch_bytes=50)
    assert columns == {"a": [1, 2, 3], "b": ["x", cell, "x"]}


def test_a_wide_table_is_read_as_pandas_reads_it_and_a_bad_cell_is_named(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 1200)).round(3)).add_prefix("g")
    frame.iloc[3, 700] = np.nan
    frame.insert(600, "tissue", ["a", "b, c"] * 15)
    frame.insert(5, "y", [0, 1] * 15)
    columns = table(tmp_path, frame.to_csv(index=False), target="y", batch_bytes=50_000)
    assert columns == frame.astype(object).where(frame.notna(), None).to_dict("list")
    frame["g900"] = [*frame["g900"][:29], "oops"]
    with pytest.raises(InputError, match='line 31, column "g900": "oops"'):
        table(tmp_path, frame.to_csv(index=False), target="y", batch_bytes=50_000)


def test_a_missing_or_repeated_file_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: no such file"):
        ingested(tmp_path, tmp_path / "absent.csv")
    with pytest.raises(InputError, match="among the inputs twice"):
        ingested(tmp_path, [saved(tmp_path, CLEAN), tmp_path])


def test_runs_of_spaces_and_a_last_tab_are_separators(tmp_path):
    cars = '18.0   8   ?   \t"ford  torino"\n 9.5  12   90.\t"ford  torino"\n' * 100
    columns = table(tmp_path, cars, "auto.data", batch_bytes=100, part_bytes=2000)
    assert list(columns.values()) == [
        values * 100 for values in ([18, 9.5], [8, 12], [None, 90], ["ford  torino"] * 2)
    ]


@pytest.mark.parametrize("separator", [" ", "\t"])
def test_two_separators_in_a_row_can_still_be_an_empty_cell(tmp_path, separator):
    content = "a b c\n1  3\n4 5 6\n".replace(" ", separator)
    assert table(tmp_path, content) == {"a": [1, 4], "b": [None, 5], "c": [3, 6]}


def test_one_column_of_names_is_not_split_at_its_spaces(tmp_path):
    assert table(tmp_path, "home town\nNew York\nSan Jose\n") == {
        "home town": ["New York", "San Jose"]
    }


def zipped(*names):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, CLEAN)
    return packed.getvalue()


def test_a_zip_of_one_file_is_read_and_any_other_is_refused(tmp_path):
    one = zipped("in/a.csv", "__MACOSX/in/._a.csv")
    assert table(tmp_path, one, "data.zip", target="y") == COLUMNS
    with pytest.raises(InputError, match=r'zip archive of 2 files \("a.csv", "b.csv"\)'):
        table(tmp_path, zipped("a.csv", "b.csv"), "data.zip")
    with pytest.raises(InputError, match=r"data\.zip cannot be read"):
        table(tmp_path, one[:-30], "data.zip")


def test_arff_is_refused_by_name_with_options_that_read_its_rows(tmp_path):
    arff = "% Iris\n\n@RELATION iris\n@attribute a real\n@attribute y {p,q}\n@DATA\n1,p\n2,q\n"
    with pytest.raises(InputError, match=r"is ARFF.*--skip-rows 6 --no-header"):
        table(tmp_path, arff, "iris.arff")
    rows = table(tmp_path, arff, "iris.arff", skip_rows=6, header=False)
    assert rows == {"column1": [1, 2], "column2": ["p", "q"]}
