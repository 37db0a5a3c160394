"""AnnData's stores and objects: genes by name, remembered layers, and the columns of obs."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from dsvm import SVC, InputError, SearchCV, load, to_sklearn
from tests.estimators.helpers import blobs

X, y = blobs(120, columns=5)
GENES, CELLS = [*"abcde"], [f"cell{at}" for at in range(120)]
LAYER = ["--x-name", "layers/lognorm", "--y-name", "obs/kind"]


def cells(order=slice(None)):
    obs = {"kind": np.array(["B", "T"])[y], "donor": [f"d{at % 6}" for at in range(120)]}
    obs, var = pd.DataFrame(obs, CELLS), pd.DataFrame(index=pd.Index(GENES, name="gene"))
    data = anndata.AnnData(np.exp(X), obs, var, layers={"lognorm": sparse.csr_matrix(X)})
    return data[:, order].copy()


@pytest.fixture
def stores(here):
    cells().write_zarr("cells.zarr")
    cells([3, 1, 0, 4, 2]).write_zarr("other.zarr")
    return SVC().fit(X, y).decision_function(X)


@pytest.mark.parametrize("ingested", [False, True])
def test_a_model_remembers_its_layer_and_finds_its_genes_by_name(dsvm, stores, ingested):
    if ingested:
        dsvm.json("ingest", "cells.zarr", "s.zarr", *LAYER, "--aside", "obs/donor")
        assert dsvm.json("inspect", "s.zarr")["aside"] == ["obs/donor"]
        fresh = SVC().fit("s.zarr")
        np.testing.assert_allclose(fresh.decision_function("other.zarr"), stores, atol=0.01)
    dsvm.train(*(["s.zarr", "m.zarr"] if ingested else ["cells.zarr", "m.zarr", *LAYER]))
    dsvm.json("predict", "m.zarr", "other.zarr", "out.csv", "--decision", "--id", "obs/_index")
    found = pd.read_csv("out.csv")
    assert found["obs/_index"].tolist() == CELLS
    np.testing.assert_allclose(found["decision"], stores, atol=0.01)
    model = load("m.zarr")
    assert dsvm.json("evaluate", "m.zarr", "other.zarr")["accuracy"] == model.score("other.zarr")
    for each, data in (
        (model, "other.zarr"),
        (model, cells([4, 3, 2, 1, 0])),
        (to_sklearn(model), X),
    ):
        np.testing.assert_allclose(each.decision_function(data), stores, atol=0.01)
    assert abs(model.set_params(x_name="X").decision_function("other.zarr") - stores).max() > 0.5


def test_an_object_trains_as_its_store_does(stores):
    for model in (
        SVC(x_name="layers/lognorm", y_name="obs/kind").fit(cells()),
        SVC(x_name="layers/lognorm").fit(cells(), "kind"),
    ):
        np.testing.assert_allclose(model.decision_function("other.zarr"), stores, atol=0.01)
    with pytest.raises(InputError, match='no column "e"'):
        model.predict(cells([0, 1, 2, 3]))
    with pytest.raises(InputError, match='no "layers/none"'):
        SVC(x_name="layers/none").fit(cells(), y)


def test_a_column_of_obs_serves_as_groups(dsvm, stores):
    options = ["--group", "obs/donor", "-C1", "--gamma=0.1", "--workers=0"]
    score = dsvm.json("tune", "cells.zarr", "m.zarr", *LAYER, *options)["score"]
    model = SVC(x_name="layers/lognorm", y_name="obs/kind", gamma=0.1)
    for data in "cells.zarr", cells():
        assert SearchCV(model, {"C": [1]}, group="obs/donor").fit(data).best_score_ == score
    with pytest.raises(InputError, match="has 6 groups"):
        SearchCV(model, cv=7, group="obs/donor").fit("cells.zarr")


def test_the_stored_samples_of_data_set_3_and_model_4_open(stores):
    samples = Path(__file__).parents[1] / "samples"
    for model in load(samples / "model-4-layer.zarr"), SVC().fit(samples / "dataset-3-layer.zarr"):
        assert model.feature_names_in_.tolist() == GENES
        np.testing.assert_allclose(model.decision_function("other.zarr"), stores, atol=0.01)
