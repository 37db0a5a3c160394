import csv
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import zarr

from dsvm import load
from dsvm.stores import models
from tests.cli.tables import SHOP, files, points, shop

ALL_COLUMNS = ["--id", "customer", "--decision", "--probability"]


@pytest.fixture
def model(dsvm, here):
    dsvm.train("shop.csv", "m.zarr", *SHOP, "--missing", "drop", "--probability")
    return load("m.zarr")


def read(path):
    if path.endswith(".zarr"):
        group = zarr.open_group(path, mode="r")
        return pd.DataFrame({name: array[:].tolist() for name, array in group.arrays()})
    if path.endswith(".parquet"):
        return pd.read_parquet(path)
    return pd.read_csv(path, sep="\t" if path.endswith(".tsv") else ",", dtype={"customer": str})


@pytest.mark.filterwarnings("ignore:The data has categories")
@pytest.mark.parametrize("folder", ["", "memory://predictions/"])
@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.parquet", "out.zarr"])
def test_every_format_holds_what_python_predicts_for_every_row(dsvm, model, folder, name):
    new = shop(50, seed=1)
    new.loc[3, "age"], new.loc[4, "region"] = np.nan, "unheard of"
    new.iloc[:, ::-1].to_csv("new.csv", index=False)
    dsvm.json("predict", "m.zarr", "shop.csv", folder + name)  # to be replaced
    assert dsvm.json("predict", "m.zarr", "new.csv", folder + name, *ALL_COLUMNS)["rows"] == 50
    found = read(folder + name)
    assert found.customer.tolist() == new.customer.tolist()
    assert found.prediction.tolist() == model.predict(new).tolist()
    assert found.decision.to_numpy() == pytest.approx(model.decision_function(new))
    both = found[["probability_no", "probability_yes"]].to_numpy()
    assert both == pytest.approx(model.predict_proba(new))


@pytest.mark.parametrize("data", ["many.zarr", "many.csv"])
def test_a_cluster_predicts_in_row_order_within_a_small_budget(dsvm, model, client, data):
    new = shop(15_000, seed=1)
    new.to_csv("many.csv", index=False)
    dsvm.json("ingest", "many.csv", "many.zarr", "--drop", "left", "--aside", "customer")
    cluster = ["--scheduler", client.scheduler.address, "--memory", "16MB"]

    def tasks(dask_scheduler):
        return dask_scheduler.n_tasks

    before = client.run_on_scheduler(tasks)
    dsvm.json("predict", "m.zarr", data, "out.zarr", *ALL_COLUMNS, *cluster)
    assert client.run_on_scheduler(tasks) > before + 3
    assert read("out.zarr").customer.tolist() == new.customer.tolist()
    assert read("out.zarr").decision.to_numpy() == pytest.approx(model.decision_function(new))


@pytest.mark.parametrize("command", ["predict", "evaluate", "verify"])
def test_a_model_is_loaded_within_the_budget_of_the_workers(dsvm, model, client, command):
    more = {"predict": ["out.csv"], "verify": ["--aside", "customer"]}.get(command, [])
    with mock.patch.object(models, "load_model", wraps=models.load_model) as load_model:
        dsvm.json(command, "m.zarr", "shop.csv", *more, "--scheduler", client.scheduler.address)
    assert load_model.call_args.args[1] == 0.7 * 4e9


def test_a_threshold_moves_the_boundary(dsvm, model):
    dsvm.json("predict", "m.zarr", "shop.csv", "out.csv", "--threshold", 0.8, "--decision")
    found = read("out.csv")
    assert found.decision.between(0, 0.8).any()
    assert ((found.prediction == "yes") == (found.decision > 0.8)).all()


SAVINGS = {
    "semicolons and decimal commas": lambda it: it.to_csv(index=False, sep=";", decimal=","),
    "tabs": lambda it: it.to_csv(index=False, sep="\t"),
    "byte-order mark": lambda it: "\ufeff" + it.to_csv(index=False),
    "CRLF": lambda it: it.to_csv(index=False, lineterminator="\r\n"),
    "empty rows": lambda it: it.to_csv(index=False).replace("\n", "\n\n", 5),
    "a title": lambda it: "Customers in March\n\n" + it.to_csv(index=False),
    "spaces": lambda it: it.to_csv(index=False).replace(",", " , "),
    "letter case": lambda it: it.rename(columns=str.upper).to_csv(index=False),
}


@pytest.mark.parametrize("save", SAVINGS.values(), ids=SAVINGS)
def test_the_same_rows_saved_another_way_give_the_same_model_and_predictions(dsvm, here, save):
    Path("other.csv").write_bytes(save(shop()).encode())
    dsvm.train("shop.csv", "m.zarr", *SHOP)
    dsvm.train("other.csv", "other.zarr", *SHOP)
    results = set()
    for pair in (["m.zarr", "shop.csv"], ["m.zarr", "other.csv"], ["other.zarr", "shop.csv"]):
        dsvm.json("predict", *pair, "out.csv", "--decision")
        results.add(Path("out.csv").read_text())
    assert len(results) == 1


def test_text_stays_text_in_a_spreadsheet_and_exact_in_parquet(dsvm, here):
    labels = np.array(["=1+1", '@a,"b"'])
    table = points(40).assign(y=lambda it: labels[it.y], **{"+id": ["-2", "-x"] * 20})
    table.to_csv("odd.csv", index=False)
    dsvm.train("odd.csv", "m.zarr", "--target", "y", "--drop", "+id")
    for name in ("out.csv", "out.parquet"):
        dsvm.json("predict", "m.zarr", "odd.csv", name, "--id", "+id")
    header, *rows = csv.reader(Path("out.csv").read_text().splitlines())
    assert header == ["'+id", "prediction"]
    assert {cell for row in rows for cell in row} == {"-2", "'-x", "'=1+1", '\'@a,"b"'}
    assert set(read("out.parquet").prediction) == set(labels)


def test_libsvm_labels_come_back_as_they_were_written(dsvm, here):
    Path("train").write_text("+1 1:1 3:1\n-1 2:1\n+1 1:2\n-1 2:2\n")
    Path("test").write_text("0 1:1\n0 2:1\n")
    dsvm.train("train", "m.zarr")
    dsvm.json("predict", "m.zarr", "test", "out.csv")
    assert Path("out.csv").read_text() == "prediction\n1\n-1\n"


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.zarr"])
def test_a_late_bad_row_is_named_and_the_old_output_stays(dsvm, model, name):
    dsvm.json("predict", "m.zarr", "shop.csv", name)
    Path("bad.csv").write_text(shop(30_000).to_csv(index=False) + "1,old,2,west,no\n")
    err = dsvm.refusal("predict", "m.zarr", "bad.csv", name, "--memory", "16MB")
    assert "bad.csv, line 30002" in err
    assert len(read(name)) == 240
    assert files() == ["bad.csv", "m.zarr", name, "shop.csv"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("shop.csv out.xlsx", ".parquet"),
        ("shop.csv shop.csv", "input too"),
        ("shop.csv m.zarr", "not overwritten"),
        ("shop.csv shop.csv/out.csv", "Cannot write"),
        ("shop.csv out.csv --id nobody", '"nobody"'),
        ("shop.csv out.csv --probability", "--probability"),
        ("m.zarr out.csv", "not a dataset"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(dsvm, here, arguments, words):
    dsvm.train("shop.csv", "m.zarr", *SHOP)
    assert words in dsvm.refusal("predict", "m.zarr", *arguments.split())
    assert files() == ["m.zarr", "shop.csv"]


def test_unseen_categories_are_counted_in_one_warning(dsvm, model):
    new = shop(50, seed=1)
    new.loc[[4, 9], "region"] = "unheard of"
    new.to_csv("new.csv", index=False)
    for command in (["predict", "m.zarr", "new.csv", "o.csv"], ["evaluate", "m.zarr", "new.csv"]):
        status, _, err = dsvm(*command)
        assert (status, err.count('column "region" in 2 rows')) == (0, 1)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.zarr"])
@pytest.mark.parametrize(
    "later", [np.array([5_000_000_000, 1]), np.array([2**63 + 1, 1], "u8"), np.array(["a", "b"])]
)
def test_ids_stay_as_they_were_where_a_later_file_has_a_wider_type(dsvm, model, name, later):
    for file, ids in {"1.parquet": np.array([7, -8], "i4"), "2.parquet": later}.items():
        shop(60).head(2).assign(customer=ids).to_parquet(file)
    dsvm.json("predict", "m.zarr", "?.parquet", name, "--id", "customer")
    assert [*map(str, read(name)["customer"])] == ["7", "-8", *map(str, later)]


def test_a_line_of_bare_separators_gets_no_prediction(dsvm, model):
    shop(5).to_csv("new.csv", index=False)
    with open("new.csv", "a") as file:
        file.write("," * (shop(5).shape[1] - 1) + "\n")
    assert dsvm.json("predict", "m.zarr", "new.csv", "out.csv")["rows"] == 5
