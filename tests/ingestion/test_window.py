"""A store that is appended to and cut back every night, and is its user's only copy."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dsvm
from dsvm.errors import Changed, Damaged, InputError, StorageError
from dsvm.ingestion.destination import Destination
from dsvm.ingestion.job import Ingest
from dsvm.ingestion.readers.options import ReadOptions, Roles
from dsvm.inputs.sources import open_source
from dsvm.stores.location import Location
from dsvm.training.verification import verify
from tests.ingestion.readers.stored import as_columns, read_back
from tests.stores.test_manifest import files_in

SAMPLES = Path(__file__).parents[1] / "samples"


def night(seed, channels=("card", "web", "phone"), rows=60):
    random = np.random.default_rng(seed)
    amount, channel = random.normal(size=rows).round(3), np.resize(channels, rows)
    return pd.DataFrame({"amount": amount, "channel": channel, "y": (amount > 0) * 1})


def append(table, store, **options):
    return dsvm.ingest(table, store, append=True, target="y", **options)


@pytest.fixture
def store(tmp_path):
    for day in range(3):
        append(night(day), tmp_path / "store", batch=f"day-{day}")
    return tmp_path / "store"


def test_no_damage_to_the_manifest_lets_a_write_delete_a_part(store):
    file, rows = store / "zarr.json", as_columns(*read_back(store))
    text, parts = file.read_text(), sorted(store.glob("part-*"))
    first = text.index('"kind"')
    harmless = [*re.finditer(r'"(version|generation)": \d', text)]
    for word in re.finditer(r"\w+", text[first:]):
        at = first + word.end() - 1
        if any(at == it.end() - 1 for it in harmless):
            continue
        file.write_text(text[:at] + ("7" if text[at] != "7" else "8") + text[at + 1 :])
        writes = [{"append": True}, {}][at % 2]
        with pytest.raises(Damaged):
            dsvm.ingest(night(9, rows=2), store, target="y", **writes)
        with pytest.raises(Damaged):
            dsvm.remove(store, "day-0")
    assert sorted(store.glob("part-*")) == parts
    file.write_text(text)
    assert as_columns(*read_back(store)) == rows


@pytest.mark.parametrize("harm", ['"rows": 181', '"identiti"', "truncated"])
def test_the_advice_for_a_damaged_store_names_overwrite_and_works(store, harm):
    text = (store / "zarr.json").read_text()
    old = {'"rows": 181': '"rows": 180', '"identiti"': '"identity"'}.get(harm, text[-9:])
    (store / "zarr.json").write_text(text.replace(old, harm))
    with pytest.raises(Damaged, match="--overwrite"):
        dsvm.ingest(night(9), store, target="y")
    assert dsvm.ingest(night(9), store, target="y", overwrite=True).rows == 60
    assert len([*store.glob("part-*")]) == 1


def test_a_manifest_from_an_older_backup_costs_no_newer_batch(store):
    old = (store / "zarr.json").read_bytes()
    append(night(3), store)
    (store / "zarr.json").write_bytes(old)
    before = files_in(store)
    with pytest.raises(Damaged, match="1 parts that are newer"):
        append(night(4), store)
    assert files_in(store) == before


def test_rows_are_recognised_however_they_are_cut(tmp_path):
    table = night(0).assign(y=[0.5, *range(59)], note=[None] * 30 + ["a"] * 30)
    for partitions in 2, 3, 1:
        frame = dd.from_pandas(table, npartitions=partitions)
        assert append(frame, tmp_path / "store", aside="note").rows == 60
    for column, value in {"amount": 9.0, "channel": "web", "y": 0.25, "note": "b"}.items():
        table.loc[0, column] = value
        assert append(table, tmp_path / "store").added_rows == 60


def test_a_quoted_line_break_in_a_new_file_does_not_add_the_old_ones_again(tmp_path):
    (folder := tmp_path / "files").mkdir()
    night(0).to_csv(folder / "a.csv", index=False)
    assert append(folder, tmp_path / "store", part_bytes=200).parts > 1
    night(1, ["card", "long" + "\nline" * 80], rows=4).to_csv(folder / "b.csv", index=False)
    summary = append(folder, tmp_path / "store", part_bytes=200)
    assert (summary.parts, summary.rows) == (1, 64)


@pytest.mark.parametrize("options", [{}, {"scale": "standard", "missing": "median"}], ids=str)
def test_a_model_knows_the_categories_of_its_rows_and_no_others(tmp_path, options):
    faxes, rest = night(0, ["fax", "card"]), [night(1, ["web", "card"]), night(2, ["app", "web"])]
    for table in faxes, *rest:
        append(table, tmp_path / "rolled")
    dsvm.remove(tmp_path / "rolled", "1")
    append(pd.concat(rest), tmp_path / "fresh")
    weighed = pd.concat([faxes, *rest]).drop(columns="y"), None, np.arange(180) >= 60
    fits = [(tmp_path / "rolled",), (tmp_path / "fresh",), weighed]
    models = [dsvm.OneClassSVM(nu=0.1, tol=1e-8, **options).fit(*it) for it in fits]
    for model in models:
        assert [*model.get_feature_names_out()][1:] == [
            f"channel={it}" for it in ("app", "card", "web")
        ]
        with pytest.warns(UserWarning, match="categories that the training data did not"):
            assert_array_equal(model.predict(faxes[::2]), -1)
        assert_allclose(*(it.decision_function(rest[0]) for it in (model, models[0])), atol=1e-6)
    assert verify(models[0].model_, open_source(tmp_path / "rolled")).converged


def test_searches_and_probabilities_are_the_same_from_both_stores(tmp_path):
    tables = [night(0, ["fax"]), night(1, ["web", "card"]), night(2, ["app", "web"])]
    for table in tables:
        table["y"] = (table.amount + (table.channel == "web") > 0.5) * 1
        append(table, tmp_path / "rolled")
    dsvm.remove(tmp_path / "rolled", keep_last=2)
    append(pd.concat(tables[1:]), tmp_path / "fresh")
    model = dsvm.SVC(scale="standard", probability=True, tol=1e-7)
    rolled, fresh = (
        dsvm.SearchCV(model, {"C": [0.1, 10]}).fit(tmp_path / it) for it in ("rolled", "fresh")
    )
    assert_allclose(*(it.cv_results_["mean_test_score"] for it in (rolled, fresh)))
    assert_allclose(rolled.predict_proba(tables[1]), fresh.predict_proba(tables[1]), atol=1e-5)


def test_widths_and_limits_count_the_categories_in_use(tmp_path):
    for day in range(12):
        table = night(day, [f"{day}-{it}" for it in range(1000)], rows=1000)
        append(table, tmp_path, categorical="channel")
        dsvm.remove(tmp_path, keep_last=3)
    schema, chunk = read_back(tmp_path)
    assert len(schema.columns[1].categories) <= 4000
    assert as_columns(schema, chunk)["channel"][-1000:] == table.channel.tolist()
    assert dsvm.SVC(C=1e-3).fit(tmp_path).get_feature_names_out().size == 3001


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("values", "kind"), [(["a", "b"], "category"), ([1.5, 2], "number"), (["2024-01-02"], "date")]
)
@pytest.mark.parametrize("together", [False, True], ids=["nights", "files"])
def test_a_column_of_gaps_takes_its_kind_from_its_first_values(
    tmp_path, suffix, values, kind, together
):
    paths = [tmp_path / f"{day}.{suffix}" for day in range(12 if together else 3)]
    kind = (
        "category" if (kind, suffix) == ("date", "parquet") else kind
    )  # its text is meant as text
    for day, path in enumerate(paths):
        late = np.resize(values, 60) if day == 1 else pd.array([None] * 60, "string")
        getattr(night(day).assign(late=late), f"to_{suffix}")(path, index=False)
    for given in [paths] if together else paths:
        append(given, tmp_path / "store")
    schema, chunk = read_back(tmp_path / "store")
    assert schema.columns[2].kind == kind
    assert as_columns(schema, chunk)["late"][59:61] == [
        None,
        19724 if kind == "date" else values[0],
    ]


def test_no_option_of_an_append_is_ignored(tmp_path):
    append(night(0).assign(late=np.nan), tmp_path)
    for options in {"categorical": "y"}, {"drop": "y"}, {"drop": "AMOUNT"}:
        with pytest.raises(InputError, match="comes too late"):
            append(night(1).assign(late=1), tmp_path, **options)
    with pytest.raises(InputError, match='no column "absent"'):
        append(night(1).assign(late=1), tmp_path, categorical="absent")
    append(night(1).assign(late=1), tmp_path, categorical=["late", "channel"])
    assert as_columns(*read_back(tmp_path))["late"][-1] == "1"


def test_a_kind_that_the_user_gave_outlasts_a_window_of_gaps(tmp_path):
    append(night(0).assign(postcode=10115), tmp_path, categorical="postcode")
    append(night(1).assign(postcode=None), tmp_path)
    dsvm.remove(tmp_path, keep_last=1)
    model = dsvm.SVC(missing="median").fit(tmp_path)
    rows = night(1).drop(columns="y").assign(postcode=None)
    assert_array_equal(dsvm.to_sklearn(model).predict(rows), model.predict(rows))
    append(night(2).assign(postcode=20095), tmp_path)
    assert as_columns(*read_back(tmp_path))["postcode"][-1] == "20095"


def test_a_store_that_is_appended_to_another_is_recoded(tmp_path):
    tables = [night(0, ["a", "b"]), night(0, ["x", "z"]), night(1, ["b"])]
    append(tables[0], tmp_path / "one")
    append(tables[1], tmp_path / "two")
    for added in 60, 0:
        assert dsvm.ingest(tmp_path / "two", tmp_path / "one", append=True).added_rows == added
    append(tables[2], tmp_path / "one")
    assert as_columns(*read_back(tmp_path / "one")) == pd.concat(tables).to_dict("list")
    assert append(pd.concat(tables), tmp_path / "one").added_rows == 0


def test_another_category_is_no_retry_of_a_numbered_batch(store):
    name = append(night(3, ["fax"]), store).batch
    with pytest.raises(InputError, match="dsvm chose"):
        append(night(3, ["post"]), store, batch=name)


def test_a_copy_makes_the_target_and_an_aside_text(tmp_path):
    append(night(0, rows=3).assign(id=[7, 8, 9], y=[True, False, True]), tmp_path / "a", aside="id")
    dsvm.ingest(tmp_path / "a", tmp_path / "b", categorical=["y", "id"])
    append(night(1, rows=1).assign(id="x", y="maybe"), tmp_path / "b")
    chunk = read_back(tmp_path / "b")[1]
    assert chunk.y.tolist() == ["true", "false", "true", "maybe"]
    assert chunk.aside["id"].tolist() == ["7", "8", "9", "x"]
    with pytest.raises(InputError, match="another path"):
        dsvm.ingest(tmp_path / "a", tmp_path / "a", drop="id", overwrite=True)


def test_new_categories_are_counted_and_a_changed_coding_draws_a_warning(store, caplog):
    summary = append(night(3, ["card", "web", "app"]), store)
    assert ([it.new_categories for it in summary.columns], caplog.text) == ([0, 1, 0], "")
    assert append(night(4, [1, 2, 3]), store).columns[1].new_categories == 3
    assert '"channel": 100% of the new rows have a new category' in caplog.text


def test_appends_that_were_planned_at_once_land_in_turn(store):
    to, tables = (
        Destination(Location(store), True),
        [night(3 + it, [f"new{it}"]) for it in range(3)],
    )
    jobs = [Ingest(it, to, Roles(), ReadOptions()) for it in tables]
    with ThreadPoolExecutor(3) as pool:
        assert sorted(it.rows for it in pool.map(Ingest.run, jobs)) == [240, 300, 360]
    found = pd.DataFrame(as_columns(*read_back(store)))[180:].sort_values("channel", kind="stable")
    assert found.to_dict("list") == pd.concat(tables).to_dict("list")


def test_a_reader_that_a_removal_overtakes_is_told_to_run_again(store):
    source = open_source(store)
    dsvm.remove(store, "day-0")
    with pytest.raises(Changed, match=r"has changed.*Run again"):
        source.part(0, 180).read()
    next(store.glob("part-3*/X/c.*")).unlink()
    with pytest.raises(Damaged, match="Restore it"):
        source.part(120, 180).read()


def test_a_commit_reads_only_what_is_new(tmp_path):
    dsvm.ingest(np.eye(200, 3), tmp_path, append=True, part_bytes=24)
    with mock.patch.object(Location, "read", autospec=True, side_effect=Location.read) as read:
        assert dsvm.ingest(np.ones((1, 3)), tmp_path, append=True).rows == 201
        assert dsvm.remove(tmp_path, "2") == 200
    assert len([*tmp_path.glob("part-*")]) == 200
    assert 0 < read.call_count < 20


def test_a_store_of_an_earlier_dsvm_gains_all_this_with_its_next_append(store):
    document = json.loads((store / "zarr.json").read_text())
    fields = document["attributes"]["dsvm"]
    del fields["notes"], fields["checksum"]
    fields["batches"] = [
        {"name": it, "parts": 1, "appended": True} for it in ("20240301", "2", "3")
    ]
    (store / "zarr.json").write_text(json.dumps(document))
    dsvm.remove(store, "3")
    assert append(night(1), store).added_rows == 0
    assert append(night(7), store, batch="20240301").replaced_rows == 60
    assert int(append(night(5, ["app"]), store).batch) > 3
    dsvm.remove(store, keep_last=1)
    assert read_back(store)[0].columns[1].in_use == ("app",)


def test_the_stored_sample_of_format_4_opens_and_knows_its_rows(tmp_path):
    shutil.copytree(SAMPLES / "dataset-4-window.zarr", tmp_path / "store")
    table = pd.DataFrame({"amount": [1.5, 2], "channel": ["web", "web"], "y": ["no", "yes"]})
    assert as_columns(*read_back(tmp_path / "store")) == table.to_dict("list")
    assert append(table, tmp_path / "store").added_rows == 0
    assert append(table.assign(channel="app"), tmp_path / "store").batch == "3"
    assert read_back(tmp_path / "store")[0].columns[1].categories == ("app", "web")


class Killed(BaseException):
    """Unlike an error, it lets no writer clean up."""


@pytest.mark.parametrize("seed", range(6))
def test_a_store_holds_the_rows_of_a_plain_dict_of_batches(tmp_path, seed):
    random, store, model = np.random.default_rng(seed), tmp_path / "store", {}
    used, kills, write = set(), 0, Location.write

    def killed(action):
        """At one of its writes, before or after it. Then the same again, unharmed."""
        nonlocal kills
        left, after = iter(range(random.integers(12), -1, -1)), random.random() < 0.5

        def writing(place, content):
            if next(left, 0) == 0:
                after and write(place, content)
                raise Killed
            write(place, content)

        try:
            with mock.patch.object(Location, "write", writing):
                return action()
        except Killed:
            kills += 1
        return action()

    for step in range(20):
        table = night(
            100 * seed + step, random.choice([*"abcdefgh"], 2), int(random.integers(8, 20))
        )
        table["late"] = random.choice(["x", "y"], len(table)) if random.random() < 0.4 else None
        table.to_csv(file := tmp_path / f"{step}.csv", index=False)
        named = [it for it in model if it.startswith("day")]
        kind = random.choice(["name", "number", "replace", "retry", "remove", "last", "damage"])
        run = killed if random.random() < 0.5 else lambda action: action()
        if kind == "replace" and named:
            name = str(random.choice(named))
            run(lambda: append(file, store, batch=name, part_bytes=100))  # noqa: B023
            model[name] = table
        elif kind == "retry" and model:
            again = [*model.values()][random.integers(len(model))]
            assert append(dd.from_pandas(again, npartitions=2), store).added_rows == 0
        elif kind == "remove" and len(model) > 1:
            name = str(random.choice([*model]))
            run(lambda: dsvm.remove(store, name))  # noqa: B023
            del model[name]
        elif kind == "last" and model:
            run(lambda: dsvm.remove(store, keep_last=2))
            model = dict([*model.items()][-2:])
        elif kind == "damage" and model:
            text = (store / "zarr.json").read_text()
            at = random.integers(text.index('"kind"'), len(text))
            (store / "zarr.json").write_text(text[:at] + "~" + text[at + 1 :])
            with pytest.raises(StorageError):
                dsvm.ingest(file, store, target="y", append=random.random() < 0.5)
            (store / "zarr.json").write_text(text)
        else:
            name = f"day-{step}" if kind == "name" else None
            run(lambda: append(file, store, batch=name, part_bytes=100))  # noqa: B023
            name = open_source(store).manifest.batches[-1]["name"]
            assert name not in used
            model[name], used = table, used | {name}
        whole = pd.concat(model.values(), ignore_index=True)
        expected = whole.astype(object).where(whole.notna(), None).to_dict("list")
        assert as_columns(*read_back(store)) == expected
        assert [it["name"] for it in open_source(store).manifest.batches] == [*model]
        dsvm.ingest(whole, tmp_path / "fresh", target="y")
        ours, theirs = (
            dsvm.SVC(missing="median", tol=1e-8).fit(it) for it in (store, tmp_path / "fresh")
        )
        assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
        assert_allclose(ours.decision_function(store), theirs.decision_function(whole), atol=1e-6)
    assert kills
