import subprocess
import sys
import time

import pytest
from numpy.testing import assert_allclose
from sklearn import svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import dsvm
from dsvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from tests.estimators.helpers import blobs

X, y = blobs(classes=3, seed=1)

WEIGHT_CHECKS = [
    estimator_checks.check_sample_weight_equivalence_on_dense_data,
    estimator_checks.check_sample_weight_equivalence_on_sparse_data,
]


def exceptions(estimator):
    """docs/scikit-learn.md lists these too."""
    reason = "it asks for 1e-7 at tol=1e-3, and gamma='scale' counts a weighted row once"
    expected = {check.__name__: reason for check in WEIGHT_CHECKS}
    if isinstance(estimator, NuSVC):
        expected["check_class_weight_classifiers"] = "its weights make any usual nu infeasible"
        expected["check_classifier_multioutput"] = "nu=0.5 is infeasible for its rarest label"
    if isinstance(estimator, NuSVC) and estimator.multiclass == "ovr":
        reason = "nu=0.5 is infeasible for the smallest of its four classes against the rest"
        expected |= {f"check_estimator_sparse_{kind}": reason for kind in ("array", "matrix")}
    return expected


@estimator_checks.parametrize_with_checks(
    [SVC(), SVR(), NuSVC(), NuSVC(multiclass="ovo"), NuSVR(), OneClassSVM()],
    expected_failed_checks=exceptions,
)
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("check", WEIGHT_CHECKS, ids=["dense", "sparse"])
@pytest.mark.parametrize("estimator", [SVC(), SVR(), NuSVC(nu=0.2), NuSVR()], ids=repr)
def test_weights_are_repeated_rows_at_a_tight_tol_and_a_given_gamma(estimator, check):
    check(type(estimator).__name__, clone(estimator).set_params(gamma=0.3, tol=1e-11))


def test_several_labels_pass_with_a_feasible_nu():
    estimator_checks.check_classifier_multioutput("NuSVC", NuSVC(nu=0.2))


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
def test_every_parameter_of_scikit_learns_is_there_with_its_default(name):
    theirs, ours = (getattr(package, name)().get_params() for package in (svm, dsvm))
    theirs.pop("probability", None)  # scikit-learn is retiring it
    assert {key: ours[key] for key in theirs} == theirs


def test_a_search_over_a_pipeline_scores_as_with_scikit_learns():
    grid = {"svc__C": [0.1, 10], "svc__gamma": [0.01, 1]}
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), model), grid, cv=3).fit(X, y)
        for model in (SVC(multiclass="ovo", tol=1e-6), svm.SVC(tol=1e-6))
    )
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


def test_scale_is_a_scaler_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), SVC(tol=1e-7)).fit(X, y)
    model = SVC(scale="standard", tol=1e-7).fit(X, y)
    assert_allclose(model.decision_function(X), pipeline.decision_function(X), atol=1e-5)


def test_cross_validation_cuts_a_precomputed_kernel_both_ways():
    scores = cross_val_score(SVC(kernel="precomputed", tol=1e-6), rbf_kernel(X, gamma=0.2), y, cv=3)
    assert_allclose(scores, cross_val_score(SVC(gamma=0.2, tol=1e-6), X, y, cv=3))


def test_calibration_from_outside_matches_scikit_learns():
    ours, theirs = (
        CalibratedClassifierCV(model, cv=3).fit(X, y).predict_proba(X)
        for model in (SVC(multiclass="ovo", tol=1e-7), svm.SVC(tol=1e-7))
    )
    assert_allclose(ours, theirs, atol=1e-4)


def test_a_clone_reports_to_the_same_callback():
    class Counter:
        calls = 0

        def __call__(self, record):
            self.calls += 1

    model = clone(SVC(callback=(counter := Counter()))).fit(X, y)
    assert counter.calls == model.n_iter_ > 0


def test_a_small_fit_takes_milliseconds():
    def seconds():
        start = time.process_time()
        SVC().fit(X, y).predict(X)
        return time.process_time() - start

    assert min(seconds() for _ in range(5)) < 0.05


def modules_after(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    return set(output.decode().split())


def test_a_small_fit_imports_neither_dask_nor_zarr():
    code = "import dsvm; dsvm.SVC().fit([[0.0], [1.0]], [0, 1]).predict([[2.0]])"
    assert not modules_after(code) & {"dask", "distributed", "zarr"}


def test_workers_and_commands_need_no_scikit_learn():
    code = "import dsvm.training.train, dsvm.training.verification, dsvm.cluster.prediction"
    assert "sklearn" not in modules_after(code)


def test_every_export_exists():
    assert all(callable(getattr(dsvm, name)) for name in dsvm.__all__)
    assert not hasattr(dsvm, "LinearSVC")
