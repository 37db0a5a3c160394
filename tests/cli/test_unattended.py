"""What an orchestrator needs: failures as JSON, empty days, and warm starts on a moving window."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dsvm import SVC, ingest, load, remove
from dsvm.cli.progress import RoundPrinter
from dsvm.inputs.sources import open_source
from dsvm.runtime.standing import FitStatus
from dsvm.training.warm_starts import followed
from tests.cli.tables import SHOP, points, shop
from tests.runtime.scripted import assert_optimal, total
from tests.stores.helpers import read_all


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("inspect absent.zarr", 1, "does not exist"),
        ("train shop.csv m -C -1", 2, "C must be"),
        ("train shop.csv m --unknown", 2, "--unknown"),
        (
            "train shop.csv m --target left --drop customer --max-time 0 --workers 0",
            3,
            "time limit",
        ),
    ],
)
def test_a_failure_prints_one_json_object(dsvm, here, words, status, message):
    found = dsvm.json(*words.split(), status=status)
    assert (found["status"], message in found["error"]) == (status, True)


def test_so_does_a_fault_of_dsvms_own(dsvm, here, capsys, monkeypatch):
    monkeypatch.setattr("dsvm.report.facts.of_path", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        dsvm("inspect", "shop.csv", "--json")
    assert json.loads(capsys.readouterr().out)["kind"] == "ZeroDivisionError"


@pytest.mark.parametrize("name", ["empty.csv", "empty.parquet"])
def test_a_file_with_a_header_and_no_rows_is_no_failure(dsvm, here, name):
    none = shop()[:0]
    (none.to_csv if name.endswith("csv") else none.to_parquet)(name, index=False)
    dsvm.json("ingest", "shop.csv", "s.zarr", *SHOP[:4])
    for batch in [], ["--batch=sunday"]:
        assert dsvm.json("ingest", name, "s.zarr", "--append", *batch)["rows"] == 240
    assert dsvm.json("inspect", "s.zarr")["batches"][1:] == [{"name": "sunday", "rows": 0}]
    dsvm.train("s.zarr", "m.zarr", "--scale=standard")
    for out, read in ("out.csv", pd.read_csv), ("out.parquet", pd.read_parquet), ("out.zarr", None):
        assert dsvm.json("predict", "m.zarr", name, out, "--id=customer")["rows"] == 0
        assert read is None or read(out).to_dict("list") == {"customer": [], "prediction": []}
    Path(name).write_bytes(b"")
    assert "no header" in dsvm.refusal("ingest", name, "s.zarr", "--append", "--batch=1")
    assert "no header" in dsvm.refusal("predict", "m.zarr", name, "out.csv")


def test_only_a_gap_within_tol_is_called_certified(capsys):
    record, printer = SVC().fit(points(), "y").history_[-1], RoundPrinter()
    for tol in 1e-3, 1e-9:
        printer.watch(FitStatus(tol=tol))
        printer(record)
        assert ("certified" in capsys.readouterr().err) == (tol > record.gap)


def test_a_warm_start_without_a_model_starts_afresh(dsvm, here):
    command = ["train", "shop.csv", "m.zarr", *SHOP, "--warm-start=m.zarr", "--workers=0"]
    assert ["starts afresh" in dsvm(*command)[2] for _ in range(2)] == [True, False]
    assert "not a dsvm model" in dsvm.refusal(*command[:-2], "--warm-start=shop.csv")


def test_a_warm_start_finds_its_rows_after_the_window_has_moved(tmp_path):
    store = tmp_path / "store"
    for day in range(11):
        ingest(points(900, seed=day), store, target="y", append=True, batch=str(day))
        if day == 9:
            SVC(gamma=0.3).fit(store).save(tmp_path / "model")
    remove(store, ["0"])
    ingest(points(700, seed=99), store, append=True, batch="4")
    model, source = load(tmp_path / "model"), open_source(store)
    old, found = model.model_, followed(model.model_, source).solution
    stayed = ~np.isin(old.solution.support // 900, (0, 4))
    np.testing.assert_array_equal(read_all(source, 999).X[found.support], old.vectors.rows[stayed])
    np.testing.assert_array_equal(found.beta.toarray(), old.solution.beta.toarray()[:, stayed])
    fresh, warm = SVC(gamma=0.3).fit(store), model.set_params(warm_start=True).fit(store)
    assert warm.objective_ == pytest.approx(fresh.objective_, rel=1e-6)
    assert total(warm, "entries") < total(fresh, "entries")
    rows = read_all(source, 999)
    assert_optimal(warm, rows.X, rows.y)


def test_only_a_start_near_the_optimum_scans_in_float64_throughout():
    table = points(9000)
    model = SVC(gamma=0.3, warm_start=True).fit(table[:8800], "y")
    assert all(record.certified for record in model.fit(table, "y").history_)
    assert not model.set_params(C=10).fit(table, "y").history_[0].certified
