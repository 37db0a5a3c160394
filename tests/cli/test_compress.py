import onnxruntime
import pandas as pd
import pytest

from dsvm import load
from tests.cli.tables import SHOP, files, shop


@pytest.fixture
def _exact(dsvm, here):
    dsvm.train("shop.csv", "m.zarr", *SHOP, "--probability")
    shop(600, seed=1).drop(columns="left").to_csv("new.csv", index=False)


@pytest.mark.usefixtures("_exact")
def test_a_compressed_model_serves_like_any_but_has_no_certificate(dsvm):
    lost = dsvm.json("compress", "m.zarr", "new.csv", "shop.csv", "s.zarr", "--vectors", 12)
    assert (lost["vectors"], lost["held_out_rows"]) == (12, 84)
    assert lost["changed"] < 0.03
    facts = dsvm.json("inspect", "s.zarr")
    assert (facts["compression"], facts["certified"], facts["converged"]) == (lost, False, False)
    assert facts["kkt_gap"] is facts["objective"] is None
    assert "exact_vectors=" in dsvm("inspect", "s.zarr")[1]

    exact, small = (dsvm.json("evaluate", name, "shop.csv") for name in ("m.zarr", "s.zarr"))
    assert small["accuracy"] == pytest.approx(exact["accuracy"], abs=0.02)
    assert dsvm("predict", "s.zarr", "new.csv", "out.csv")[0] == 0
    new = pd.read_csv("new.csv")
    labels = load("s.zarr").predict(new).tolist()
    assert pd.read_csv("out.csv").iloc[:, 0].tolist() == labels
    assert dsvm.json("export", "s.zarr", "s.onnx")["format"] == "onnx"
    columns = {name: new[name].to_numpy() for name in ("age", "spent", "region")}
    assert onnxruntime.InferenceSession("s.onnx").run(None, columns)[0].tolist() == labels

    assert "no certificate" in dsvm.refusal("verify", "s.zarr", "shop.csv")
    assert "approximation" in dsvm.refusal("report", "s.zarr", "s.html")


@pytest.mark.usefixtures("_exact")
def test_files_and_stores_give_the_same_on_threads_and_on_a_cluster(dsvm, client):
    dsvm.json("ingest", "new.csv", "new.zarr", "--drop", "customer")
    cluster = "--scheduler", client.scheduler.address
    first, *others = (
        dsvm.json("compress", "m.zarr", data, "s.zarr", "--vectors", 8, *where)
        for data, where in [("new.csv", ()), ("new.csv", cluster), ("new.zarr", cluster)]
    )
    assert others == [pytest.approx(first, rel=1e-3)] * 2


@pytest.mark.usefixtures("_exact")
def test_neither_the_exact_model_nor_the_data_is_overwritten(dsvm):
    before = files()
    assert "is an exact model" in dsvm.refusal("compress", "m.zarr", "new.csv", "./m.zarr/")
    dsvm.refusal("compress", "m.zarr", "shop.csv", "new.csv")
    assert (files(), len(pd.read_csv("new.csv")), load("m.zarr").converged_) == (before, 600, True)
