"""New rows with categories that the training data did not have."""

import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import dsvm
from dsvm import SVC, OneClassSVM


def people(rows, seed=0):
    random = np.random.default_rng(seed)
    towns, jobs = random.choice(list("ABCDEFGH"), rows), random.choice(["cook", "clerk"], rows)
    return pd.DataFrame({"age": random.normal(size=rows), "town": towns, "job": jobs})


OLD, NEW = people(200), people(30_000, seed=1)
NEW.loc[::10, "town"], NEW.loc[7, "job"], NEW.loc[3, "town"] = "Z", "pilot", None
COUNTS = 'column "town" in 3,000 rows, column "job" in 1 row\\.'


@pytest.fixture(scope="module")
def model():
    return SVC(missing="median").fit(OLD, OLD.age > 0).set_params(memory="8MB")  # many chunks


@pytest.mark.parametrize("call", ["predict", "decision_function", "claims", "score", "slack"])
def test_one_warning_gives_each_column_and_its_count(model, call):
    labels = [NEW.age > 0] if call in ("score", "slack") else []
    with pytest.warns(UserWarning, match=COUNTS) as caught:
        getattr(model, call)(NEW, *labels)
    assert len(caught) == 1


def test_known_categories_and_gaps_give_no_warning(model):
    with warnings.catch_warnings(action="error"):
        model.predict(NEW[1:7])


def test_the_counts_come_back_from_workers(model, client, tmp_path):
    dsvm.ingest(NEW, tmp_path / "new.zarr")
    remote = SVC.from_model(model.model_, client=client, memory="8MB")
    with pytest.warns(UserWarning, match=COUNTS):
        remote.predict(tmp_path / "new.zarr")


@pytest.mark.parametrize("on_workers", [False, True])
def test_a_lazy_prediction_warns_for_each_partition(model, client, on_workers):
    lazy = model.predict(dd.from_pandas(NEW[10:50], npartitions=2))
    with pytest.warns(UserWarning, match='column "town" in 2 rows'):
        assert len(lazy.compute(scheduler=client if on_workers else "sync")) == 40


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_to_a_one_class_model_such_a_row_is_like_no_other(kernel):
    model = OneClassSVM(nu=0.05, kernel=kernel).fit(OLD)
    typical = pd.DataFrame({"age": 0.0, "town": ["A", "Z"], "job": "cook"})
    with pytest.warns(UserWarning, match="an outlier"):
        labels, likeness = model.predict(typical), model.score_samples(typical)
    assert_array_equal(labels[1], -1)
    assert likeness[1] == 0
    assert 0 < likeness[0] == pytest.approx(model.score_samples(typical[:1])[0], rel=1e-12)
