"""A checkpoint folder that fails, is shared, or holds damage."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV

import dsvm
from dsvm.solver.records import Snapshot
from dsvm.stores.checkpoints import Checkpoints
from dsvm.stores.location import Location
from tests.runtime.scripted import rings
from tests.s3 import s3, s3_server  # noqa: F401
from tests.stores.test_writers import everywhere, place  # noqa: F401

# ruff: noqa: F811
X, y = rings(300, noise=1.0)


def snapshot(number):
    return Snapshot({"number": number}, {"beta": np.full(5, number), "ids": np.arange(5)})


def block(folder):
    """Even root cannot write below a file."""
    if not folder.is_file():
        folder.mkdir(exist_ok=True)
        folder.rename(folder.with_name("away"))
        folder.write_text("")


def test_a_failed_save_warns_once_and_a_later_one_tries_again(tmp_path, caplog):
    folder = tmp_path / "kept"
    keeper = Checkpoints(Location(folder), {}, every=0)
    assert keeper.save(snapshot(1)) is True
    block(folder)
    assert [keeper.save(snapshot(2)), keeper.save(snapshot(3))] == [False, False]
    (warning,) = caplog.messages
    assert "the fit goes on" in warning
    assert str(folder) in warning
    folder.unlink()
    assert keeper.due()
    assert keeper.save(snapshot(4)) is True
    assert keeper.load().fields == {"number": 4}


def test_a_fit_and_its_calibration_outlast_their_folder(tmp_path, caplog):
    folder, options = tmp_path / "kept", {"probability": True, "random_state": 0}
    model = dsvm.SVC(checkpoint=folder, callback=lambda _: block(folder), **options).fit(X, y)
    assert "No checkpoint was written" in caplog.text
    expected = dsvm.SVC(**options).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(X))
    with pytest.raises(dsvm.StorageError, match="Cannot"):  # known before training
        dsvm.SVC(checkpoint=folder).fit(X, y)


@everywhere
def test_fits_that_share_a_checkpoint_never_see_a_broken_one(place, caplog):
    def fit(number):
        keeper, written = Checkpoints(place, {}, every=0), 0
        for _ in range(8):
            written += keeper.save(snapshot(number))
            if found := keeper.load():
                assert found.arrays["beta"].tolist() == [found.fields["number"]] * 5
        return written

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(fit, range(3)))
    assert Checkpoints(place, {}, every=0).load() is not None
    assert not [it.message for it in caplog.records if it.name == "dsvm"]


@pytest.mark.slow
def test_a_grid_search_in_two_processes_shares_a_folder(tmp_path):
    model, grid = dsvm.SVC(checkpoint=tmp_path, checkpoint_every=0), {"tol": np.logspace(-2, -5, 8)}
    search = GridSearchCV(model, grid, cv=[(np.arange(200), np.arange(200, 300))] * 4, n_jobs=2)
    assert np.isfinite(search.fit(X, y).cv_results_["mean_test_score"]).all()
    assert not list(tmp_path.glob("damaged*"))


@everywhere
@pytest.mark.parametrize("file", ["chunk", "manifest"])
@pytest.mark.parametrize("content", [b"junk", None])
def test_a_damaged_checkpoint_is_named_and_set_aside(place, caplog, file, content):
    keeper = Checkpoints(place, {}, every=0)
    keeper.save(snapshot(1))
    part = keeper.location.names()[0]
    hit = keeper.location / ("zarr.json" if file == "manifest" else f"{part}/beta/c.0")
    hit.remove() if content is None else hit.write(content)
    assert keeper.load() is None
    (aside,) = (name for name in place.names() if name.startswith("damaged-fit-"))
    assert f"{keeper.location} is damaged, so it is moved to {place / aside}" in caplog.text
    assert (place / aside / part / "ids/c.0").read() == np.arange(5).tobytes()
    assert keeper.save(snapshot(2))
    assert keeper.load().fields == {"number": 2}


def test_a_fit_starts_afresh_from_a_damaged_checkpoint(tmp_path):
    first = dsvm.SVC(checkpoint=tmp_path).fit(X, y)
    next(tmp_path.glob("*/*/beta/c*")).write_bytes(b"junk")
    assert dsvm.SVC(checkpoint=tmp_path).fit(X, y).objective_ == first.objective_
    assert [name.partition("-")[0] for name in sorted(os.listdir(tmp_path))] == ["damaged", "fit"]
