"""What commands print of a model, and what the report says of its threshold and its rows."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dsvm import load

HERE = "--workers", 0


@pytest.fixture(autouse=True)
def tables(here):
    random = np.random.default_rng(0)
    for name in "abc":
        table = pd.DataFrame(random.normal(size=(600, 3))).add_prefix("x")
        table["late"] = table.x0 + random.normal(size=600) > 1
        table["kind"] = random.integers(4, size=600)
        table.to_csv(f"{name}.csv", index=False)


def report(dsvm, model, *data):
    assert dsvm("report", model, "r.html", "--data", *data)[0] == 0
    html = Path("r.html").read_text().replace("&#34;", '"').replace("&#39;", "'")
    return html, " ".join(re.sub(r"<[^>]*>", "", html.partition("<body>")[2]).split())


def test_boolean_classes_have_one_spelling(dsvm):
    printed = [
        dsvm("ingest", "a.csv", "a.zarr", "--target", "late"),
        dsvm("train", "a.zarr", "m", "--class-weight", "True=5", *HERE),
        dsvm("tune", "a.zarr", "t", "-C", 1, "--gamma", 1, "--class-weight", "true=1,5", *HERE),
        dsvm("evaluate", "m", "b.csv"),
        dsvm("inspect", "m"),
    ]
    for _, out, _ in printed:
        assert "false" in out
        assert not re.search(r"True|False|classes +no|positive +yes", out)
    assert "class_weight=(true: 5)" in printed[1][1]


def test_rows_and_multipliers_of_many_classes_are_called_so(dsvm):
    out = dsvm("train", "a.csv", "m", "--target", "kind", *HERE)[1]
    model = load("m")
    assert re.search(rf"support vectors +{len(model.support_)} rows\n", out)
    counts = re.findall(r"([\d,]+) multipliers, over 4 problems", out)
    assert sum(int(it.replace(",", "")) for it in counts) == np.count_nonzero(model.dual_coef_)


def test_a_search_of_a_sample_does_not_claim_all_rows(dsvm):
    options = "--target", "late", "--sample", 300, "--max-time", "1m", "-C", 1, "--gamma", 1
    assert "Fitting it to 300 rows." in dsvm("tune", "a.csv", "m", *options, *HERE)[2]


@pytest.mark.parametrize(("positive", "side"), [("true", "above"), ("false", "below")])
def test_the_report_gives_the_rule_the_cut_and_a_mark(dsvm, positive, side):
    dsvm.train("a.csv", "m", "--target", "late")
    facts = dsvm.json("calibrate", "m", "b.csv", "m", "--threshold", "f1", "--positive", positive)
    model, rows = load("m"), pd.read_csv("c.csv")
    flagged = model.predict(rows) == (positive == "true")
    stated = model.predict_proba(rows)[:, int(positive == "true")]
    assert np.array_equal(flagged, stated > facts["threshold_probability"])
    html, text = report(dsvm, "m", "c.csv")
    assert (
        f'called "{positive}" where its decision value is {side} {facts["threshold"]:.3g},' in text
    )
    assert f"above {facts['threshold_probability']:.3g}. The rule f1 chose that." in text
    assert f"{positive}, which counts as positive" in text
    heights = re.findall(r'<circle cx="[\d.]+" cy="([\d.]+)" r="4.5"', html)
    recall = flagged[rows.late == (positive == "true")].mean()
    assert len(heights) == 2
    assert float(heights[0]) == pytest.approx(240 - 230 * recall, abs=0.1)
    assert "Held out: 600 rows" in text


def test_rows_that_chose_the_threshold_are_not_called_held_out(dsvm):
    dsvm.train("a.csv", "m", "--target", "late")
    dsvm.json("calibrate", "m", "b.csv", "m", "--threshold", "f1")
    pd.read_csv("b.csv").sample(300, random_state=0).to_csv("half.csv", index=False)
    for rows in "b.csv", "half.csv":
        text = report(dsvm, "m", rows)[1]
        assert "on the rows that chose the threshold" in text
        assert not re.search("held.out", text, re.I)


def test_a_one_class_report_names_the_column_and_the_outliers_label(dsvm):
    dsvm.train("a.csv", "m", "--task", "one-class", "--drop", "late")
    text = report(dsvm, "m", "b.csv", "--target", "late")[1]
    assert 'Outliers are the rows with the label "true" in the column "late".' in text


def test_an_unscaled_export_leaves_no_ranges_of_the_model_that_it_replaces(dsvm):
    dsvm.train("a.csv", "scaled", "--target", "kind", "--task", "regress", "--scale", "minmax")
    dsvm.train("a.csv", "plain", "--target", "kind", "--task", "regress")
    dsvm("export", "scaled", "out")
    ranges = Path("out.range").read_text()
    assert "out.range.old" in dsvm("export", "plain", "out")[2]
    assert not Path("out.range").exists()
    assert Path("out.range.old").read_text() == ranges
