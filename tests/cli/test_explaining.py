"""The names of prepared columns, a linear model's weights, and the slack of labelled rows."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dsvm import SVC, InputError, load, to_sklearn
from tests.cli.tables import SHOP, points, shop


def test_the_columns_of_coef_have_names_here_in_the_export_and_in_the_report(dsvm, here):
    shop()[["region", "age", "spent", "customer", "left"]].to_csv("shop.csv", index=False)
    dsvm.train("shop.csv", "m.zarr", *SHOP, "--kernel=linear", "--missing=median")
    model = load("m.zarr")
    weights = dict(zip(model.get_feature_names_out(), model.coef_[0], strict=True))
    assert [*weights] == ["region=north", "region=south", "region=west", "age", "spent"]
    twin = pickle.loads(pickle.dumps(to_sklearn(model)))
    for names in twin.get_feature_names_out(), twin[:-1].get_feature_names_out():
        assert dict(zip(names, twin[-1].coef_[0], strict=True)) == pytest.approx(weights)
    dsvm.json("report", "m.zarr", "r.html")
    shown = Path("r.html").read_text().partition('id="weights"')[2]
    assert sorted(weights, key=shown.index) == sorted(weights, key=lambda it: -abs(weights[it]))


def test_columns_without_names_are_numbered_or_take_those_given():
    model = SVC().fit(np.eye(2), [0, 1])
    for each in model, to_sklearn(model):
        assert each.get_feature_names_out().tolist() == ["x0", "x1"]
    assert model.get_feature_names_out(["a", "b"]).tolist() == ["a", "b"]
    with pytest.raises(InputError, match="2 columns"):
        model.get_feature_names_out(["a"])


@pytest.mark.parametrize("classes", [2, 3])
def test_slack_finds_a_mislabelled_row(dsvm, here, classes):
    table = points(classes=classes)
    table.loc[odd := table["b"].idxmax(), "y"] = 0
    table.to_csv("train.csv", index=False)
    dsvm.train("train.csv", "m.zarr", "--target=y", "--kernel=linear")
    table.assign(y=table["y"].where(table.index > 0)).to_csv("rows.csv", index=False)
    dsvm.json("predict", "m.zarr", "rows.csv", "out.csv", "--slack")
    found, expected = pd.read_csv("out.csv")["slack"], load("m.zarr").slack(table, "y")
    assert np.isnan(found[0])
    np.testing.assert_allclose(found[1:], expected.reshape(200, -1).max(axis=1)[1:], atol=1e-9)
    assert odd in found.nlargest(3).index
