"""A linear model of over a million multipliers keeps their rule instead. Here the limit is 0."""

import pickle
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import dsvm
from dsvm.inputs.sources import open_source
from dsvm.training.verification import verify
from tests.estimators.helpers import blobs, values, wave
from tests.runtime.scripted import planned
from tests.runtime.test_passes import sample_problem

KINDS = {
    "binary": (dsvm.SVC(kernel="linear", probability=True), blobs(3000)),
    "ovr": (dsvm.SVC(kernel="linear", scale="standard"), blobs(3000, classes=3)),
    "ovo": (dsvm.SVC(kernel="linear", multiclass="ovo"), blobs(3000, classes=3)),
    "regression": (dsvm.SVR(kernel="linear", scale_target=True), wave(3000)),
    "sparse": (dsvm.SVC(kernel="linear"), (sparse.csr_array(blobs(3000)[0]), blobs(3000)[1])),
}


@pytest.fixture(scope="module", params=KINDS)
def fitted(request):
    model, (X, y) = KINDS[request.param]
    with planned(most_multipliers=0):
        return model.fit(X, y), X, y


@pytest.mark.parametrize("name", ["support_", "dual_coef_", "support_vectors_", "n_support_"])
def test_what_it_lacks_is_a_clear_error(fitted, name):
    with pytest.raises(AttributeError, match=f"no {name}: its [\\d,]+ multipliers .* Use coef_"):
        getattr(fitted[0], name)


def test_it_is_small_and_is_verified_from_its_store(fitted, tmp_path):
    model, X, y = fitted
    model.save(tmp_path / "model")
    assert sum(it.stat().st_size for it in tmp_path.rglob("c.*")) < 1000
    for copy in (dsvm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(values(copy, X), values(model, X))
        verdict = verify(copy.model_, open_source(X, y))
        assert verdict.converged
        assert_allclose(verdict.objective, model.objective_, rtol=1e-10)
        assert verdict.gap.max() <= model.kkt_gap_


@pytest.mark.parametrize("altered", ["normals", "w0", "ramps", "a row"])
def test_verify_notices_what_was_altered(fitted, altered):
    model, X, y = fitted
    solution = model.model_.solution
    if altered == "ramps":
        ramps = [it._replace(plane=it.plane * (1 + 1e-4)) for it in solution.ramps]
        solution = replace(solution, ramps=ramps)
    elif altered == "a row":
        y = np.r_[y[:-20], y[-20:][::-1]]
    else:
        solution = replace(solution, **{altered: getattr(solution, altered) + 0.002})
    assert verify(replace(model.model_, solution=solution), open_source(X, y)).faults


def test_it_is_exported_to_scikit_learn(fitted):
    model, X, _ = fitted
    assert_allclose(values(dsvm.to_sklearn(model), X), values(model, X), atol=1e-9)


@pytest.mark.skipif(not shutil.which("svm-predict"), reason="needs LIBSVM's tools")
def test_it_is_exported_to_libsvm(fitted, tmp_path):
    model, X, y = fitted
    model = model.estimators_[0] if model.model_.scheme == "ovr" else model
    dsvm.to_libsvm(model, tmp_path / "model")
    prepared = model.model_.preparation.apply(open_source(X).part(0, len(y)).read()).X
    dump_svmlight_file(sparse.csr_matrix(prepared), y, str(tmp_path / "rows"), zero_based=False)
    subprocess.run(["svm-predict", "-q", "rows", "model", "out"], cwd=tmp_path, check=True)
    assert_allclose(np.loadtxt(tmp_path / "out"), model.predict(X), atol=1e-9)


def test_the_stored_sample_of_format_5_opens():
    model = dsvm.load(Path(__file__).parents[1] / "samples/model-5-ramps.zarr")
    X, y = sample_problem()
    assert not hasattr(model, "support_")
    assert verify(model.model_, open_source(X, y)).converged
    assert_allclose(model.coef_, dsvm.SVC(kernel="linear").fit(X, y).coef_, atol=1e-4)
