"""The installed scikit-learn's tests of its SVMs, run on dsvm's classes."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

LIBLINEAR = ["linearsv", "liblinear", "linear_svm", "crammer", "dual_auto", "lsvc"]

# docs/scikit-learn.md gives the count for each reason.
DIFFERENCES = {
    "the wording or type of an error": [
        "test_negative_sample_weights_mask_all_samples",
        "test_svc_nonfinite_params",
        "test_sparse_precomputed",
    ],
    "negative weights are refused": [
        "test_negative_weights_svc_leave_just_one_label",
        "test_negative_weights_svc_leave_two_labels",
        "test_negative_weight_equal_coeffs",
    ],
    "max_iter and n_iter_ count rounds": [
        "test_n_iter_libsvm",
        "test_libsvm_convergence_warnings",
        "test_timeout",
    ],
    "probability is not deprecated": [
        "test_probability_raises_futurewarning",
        "test_svc_nusvc_probA_probB_deprecated",
    ],
    "private attributes": [
        "test_tweak_params",
        "test_gamma_scale",
        "test_svc_raises_error_internal_representation",
    ],
    "digits beyond tol": [
        "test_libsvm_parameters",
        "test_precomputed",
        "test_svc_clone_with_callable_kernel",
        "test_svc_ovr_tie_breaking",
    ],
    "a kernel function takes numbers, and is checked in the fit": [
        "test_custom_kernel_not_array_input",
        "test_svr_errors",
    ],
    "a model trained on dense rows accepts sparse ones": ["test_bad_input"],
}


@pytest.mark.slow
def test_only_the_documented_differences_fail(tmp_path):
    command = [sys.executable, "-m", "pytest", "-p", "tests.estimators.swap_in", "-q", "--tb=line"]
    command += ["-p", "no:cacheprovider", f"--junitxml={tmp_path / 'results.xml'}"]
    command += ["-k", " and ".join(f"not {word}" for word in LIBLINEAR)]
    command += ["--pyargs", "sklearn.svm.tests.test_svm", "sklearn.svm.tests.test_sparse"]
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    cases = list(ElementTree.parse(tmp_path / "results.xml").iter("testcase"))
    failed = [
        case.get("name").partition("[")[0]
        for case in cases
        if case.find("failure") is not None or case.find("error") is not None
    ]
    print(f"{len(cases) - len(failed)} of {len(cases)} pass")
    for reason, names in DIFFERENCES.items():
        print(sum(name in names for name in failed), reason)
    assert set(failed) <= {name for names in DIFFERENCES.values() for name in names}, run.stdout
    assert "test_gamma_scale" in failed  # it reads a private attribute, so the swap took place
    assert len(cases) - len(failed) >= 190
