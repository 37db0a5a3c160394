import json
import pickle
import subprocess
import sys
import venv
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

from dsvm import SVC, SVR, InputError, NuSVC, NuSVR, OneClassSVM, to_onnx, to_sklearn
from tests.cli.tables import files, shop
from tests.estimators.helpers import blobs, data_for, dense, tagged, wave

SERVICE = """
import importlib.util, json, sys
import numpy as np, onnxruntime
assert not any(map(importlib.util.find_spec, ["dsvm", "onnx", "scipy", "sklearn", "pandas"]))
columns = {name: np.array(values) for name, values in json.load(sys.stdin).items()}
outputs = onnxruntime.InferenceSession("model.onnx").run(None, columns)
json.dump([output.tolist() for output in outputs], sys.stdout)
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def session(model):
    to_onnx(model, "model.onnx")
    onnx.checker.check_model("model.onnx", full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession("model.onnx", options)


def assert_same(model, outputs, X, atol=1e-9):
    expected = model.predict(X)
    if "SVR" in type(model).__name__:
        assert_allclose(outputs[0], expected, atol=atol, rtol=0, strict=True)
    else:
        assert np.asarray(outputs[0]).tolist() == expected.tolist()
    if isinstance(model, OneClassSVM):
        assert_allclose(outputs[1], model.decision_function(X), atol=atol, rtol=0, strict=True)
        return
    assert len(outputs) == 1 + hasattr(model, "predict_proba")
    if len(outputs) == 2:
        assert_allclose(outputs[1], model.predict_proba(X), atol=atol, rtol=0, strict=True)


@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (SVC(probability=True, scale="minmax"), 2),
        (SVC(probability=True, kernel="poly", coef0=0.7, scale="unit"), 3),
        (SVC(probability=True, multiclass="ovo", gamma=3), 5),
        (SVC(multiclass="ovo", break_ties=True, kernel="linear", scale="standard"), 8),
        (NuSVC(kernel="laplacian", nu=0.3), 3),
        (SVR(kernel="sigmoid", gamma=0.1, coef0=0.2), 0),
        (SVR(epsilon=100), 0),
        (NuSVR(), 0),
        (OneClassSVM(nu=0.3), 2),
    ],
    ids=repr,
)
def test_a_model_of_numbers_takes_one_matrix(model, classes):
    X, y = data_for(type(model).__name__, 600, classes)
    running = session(model.fit(X[:160], y[:160]))
    assert [it.name for it in running.get_inputs()] == ["X"]
    for rows in X, X[:1]:
        assert_same(model, running.run(None, {"X": rows}), rows)
    assert running.run(None, {"X": X[:0]})[0].shape == (0,)


def test_sparse_compressed_and_precomputed_models():
    X, y = blobs(400, classes=3)
    thin = sparse.csr_array(np.where(abs(X) > 1, X, 0))
    small = SVC(multiclass="ovo", probability=True).fit(X, y).compress(X, vectors=10)
    for model, rows in [
        (SVC(scale="standard").fit(thin, y), thin),
        (SVC(kernel="linear").fit(thin, y > 0), thin),
        (SVC(kernel="precomputed").fit(rbf_kernel(X), y * 2.0), rbf_kernel(X + 0.3, X)),
        (small, X),
    ]:
        running = session(model)
        assert_same(model, running.run(None, {"X": dense(rows)}), rows)
    assert json.loads(running.get_modelmeta().custom_metadata_map["compression"])["vectors"] == 10


def test_many_rows_are_computed_block_by_block():
    X, y = wave(12_001)
    model = SVR(epsilon=0).fit(X[:300], y[:300])
    assert_same(model, session(model).run(None, {"X": X}), X)


@pytest.mark.parametrize("scale", [None, "standard"])
def test_large_offsets_and_a_large_c_cost_no_accuracy(scale):
    X, y = wave(300)
    X += [1.7e9, -4e6, 0]
    model = SVR(C=1e5, gamma=0.3, scale=scale, epsilon=0.05).fit(X[:80], y[:80])
    assert abs(model.dual_coef_).max() > 1e3
    assert_same(model, session(model).run(None, {"X": X}), X, atol=1e-8)


def table_and_new_rows():
    table, new = shop()[["age", "region", "spent", "left"]], shop(60, seed=1)
    table = table.assign(since=pd.date_range("2020", periods=len(table)))
    new = new.assign(since=pd.date_range("2020-03", periods=len(new), freq="30h"))
    new.loc[0, "age"], new.loc[1, "region"], new.loc[2, "region"] = np.nan, np.nan, "unheard of"
    days = (new.since - pd.Timestamp("1970")) / pd.Timedelta(days=1)
    inputs = {"age": new.age, "region": new.region.fillna(""), "spent": new.spent, "since": days}
    return table, new, {name: cells.tolist() for name, cells in inputs.items()}


def bare_python(folder):
    """An environment that holds onnxruntime and NumPy, and nothing else."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    for package in map(distribution, ["numpy", "onnxruntime"]):
        for top in {file.parts[0] for file in package.files} - {".."}:
            (site / top).symlink_to(package.locate_file(top))
    return folder / "bin" / "python"


@pytest.mark.filterwarnings("ignore:The data has categories")
def test_onnxruntime_alone_goes_from_raw_columns_to_labels_and_probabilities(tmp_path):
    table, new, inputs = table_and_new_rows()
    model = SVC(scale="standard", missing="median", probability=True).fit(table, "left")
    to_onnx(model, "model.onnx")
    command = [bare_python(tmp_path / "bare"), "-I", "-c", SERVICE]
    answer = subprocess.check_output(command, input=json.dumps(inputs), text=True)
    assert_same(model, json.loads(answer), new)
    assert set(json.loads(answer)[0]) == {"yes", "no"}


@pytest.mark.filterwarnings("ignore:The data has categories")
def test_a_new_category_is_an_outlier_and_a_column_may_be_named_like_an_output():
    table, new, inputs = table_and_new_rows()
    table, new = (it.rename(columns={"spent": "label"}) for it in (table, new))
    inputs["label"] = inputs.pop("spent")
    model = OneClassSVM(nu=0.1, scale="minmax", missing="drop").fit(table.drop(columns="left"))
    outputs = session(model).run(None, {name: np.array(it) for name, it in inputs.items()})
    assert_same(model, outputs, new)
    assert outputs[0][2] == -1


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "fills no gaps"), (np.inf, "infinite"), (1e200, "overflows")]
)
def test_a_row_that_dsvm_refuses_gets_no_label(value, message):
    running = session(SVC(kernel="poly").fit(*blobs()))
    with pytest.raises(Exception, match=message):
        running.run(None, {"X": np.array([[1, 2, 3, 4], [1, 2, value, 4]])})


def test_what_onnx_cannot_express_is_refused_by_name():
    X, y = blobs(40)
    wide = sparse.hstack([sparse.csr_array(X), sparse.csr_array((40, 10**7))], format="csr")
    for model, reason in [
        (SVC(kernel=rbf_kernel).fit(X, y), "Python function"),
        (SVC().fit(X, np.datetime64("2024-01-01") + y), "no type for labels"),
        (SVC(C=0.01).fit(wide, y), "3.2 GB as dense numbers"),
    ]:
        with pytest.raises(InputError, match=reason):
            to_onnx(model, "model.onnx")
    assert files() == []


@pytest.mark.slow
def test_without_the_extra_the_error_names_it():
    Path("model.pkl").write_bytes(pickle.dumps(SVC().fit(*blobs())))
    script = (
        "import sys, pickle, dsvm; sys.modules['onnx'] = None;"
        "dsvm.to_onnx(pickle.load(open('model.pkl', 'rb')), 'model.onnx')"
    )
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "InputError: The ONNX export needs onnx: pip install 'dsvm[onnx]'" in ended.stderr


def test_several_targets_give_a_column_each():
    X, tags, numbers = tagged()
    for model in SVC(probability=True).fit(X, np.where(tags, "yes", "no")), SVR().fit(X, numbers):
        running = session(model)
        assert_same(model, running.run(None, {"X": X}), X)
        assert running.get_modelmeta().custom_metadata_map["targets"] == '["y0", "y1", "y2"]'


def test_both_exports_know_a_category_however_its_letters_and_spaces_are_coded():
    table = shop().replace({"west": "Köln am Rhein"}).drop(columns="customer")
    model = SVR().fit(table[["region"]], table["left"] == "yes")
    texts = ["Ko\u0308ln am Rhein", "Köln\u00a0am\u00a0Rhein", " north", "Köln am Rhein"]
    expected = model.predict(new := pd.DataFrame({"region": texts}))
    assert expected[0] == expected[1] == expected[3] != expected[2]
    assert_allclose(session(model).run(None, {"region": np.array(texts)})[0], expected)
    assert_allclose(to_sklearn(model).predict(new), expected)


def test_labels_may_be_big_endian():
    X, y = blobs()
    model = SVC().fit(X, (y + 3).astype(">i4"))
    assert_same(model, session(model).run(None, {"X": X}), X)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "laplacian", "chi2", "tanimoto"])
def test_a_file_holds_its_vectors_once_as_the_size_guard_counts_them(kernel):
    X, y = blobs(200, columns=400)
    model = SVC(kernel=kernel).fit(np.abs(X), y)
    to_onnx(model, "model.onnx")
    assert Path("model.onnx").stat().st_size < 1.3 * model.support_vectors_.nbytes


def test_the_checks_of_the_input_rest_on_no_index_out_of_range():
    """On CUDA such an index gives zero, and no error."""
    to_onnx(SVC(kernel="chi2").fit([[0, 1], [1, 0]], [0, 1]), "model.onnx")
    nodes = onnx.load("model.onnx").graph.node
    assert [it.op_type for it in nodes if not it.name.startswith("dsvm/") and it.name] == [
        "Reshape"
    ] * 3
