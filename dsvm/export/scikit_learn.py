"""A fitted scikit-learn estimator.

scikit-learn has no way to build one from its numbers. Each object here is fitted to a few made-up
rows, which sets whatever its version needs, and is then given the model's own values.
"""

import logging
import pickle
from copy import copy
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import svm
from sklearn.calibration import _CalibratedClassifier, _SigmoidCalibration
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.metrics.pairwise import chi2_kernel, laplacian_kernel
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    LabelBinarizer,
    Normalizer,
    OneHotEncoder,
    StandardScaler,
)

from dsvm.arrays import Array
from dsvm.columns.learning import category_counts
from dsvm.columns.preparation import Preparation
from dsvm.columns.schema import Column
from dsvm.errors import InputError
from dsvm.estimators.classifiers import SVC, NuSVC
from dsvm.export.spellings import GAPS, codes_by_text
from dsvm.model.fitted import Model
from dsvm.model.layout import layout_of
from dsvm.stores.location import Location
from dsvm.stores.whole import whole_file

log = logging.getLogger("dsvm")

_CLASSES = {
    "classify": svm.SVC,
    "nu-classify": svm.NuSVC,
    "regress": svm.SVR,
    "nu-regress": svm.NuSVR,
    "one-class": svm.OneClassSVM,
}
_FUNCTIONS = {"laplacian": laplacian_kernel, "chi2": chi2_kernel}
_CARRIED = ("C", "nu", "epsilon", "tol", "class_weight", "decision_function_shape", "break_ties")


def write(model: Model, location: Location) -> list[Location]:
    """As a pickle. Returns the files written."""
    estimator = convert(model)
    with whole_file(location) as file:
        pickle.dump(estimator, file)
    return [location]


def convert(model: Model) -> Any:
    model.require_one_target("the export to scikit-learn")
    if model.kernel.name == "tanimoto":
        raise InputError("scikit-learn has no tanimoto kernel. Export the model to ONNX.")
    model, (steps, order) = model.shifted().expanded(), _preparing(model.preparation)
    if model.parameters.task == "one-class" and category_counts(model.preparation.schema):
        log.warning("Unlike the model, the export may take a row with a new category for normal.")
    if model.scheme == "ovr":
        twin = NuSVC if model.parameters.task == "nu-classify" else SVC
        each = [_machine(it.model_, order) for it in twin.from_model(model).estimators_]
        machine = OneVsRestClassifier(each[0])
        machine.estimators_, machine.classes_ = each, np.array(model.classes)
        machine.label_binarizer_ = LabelBinarizer(sparse_output=True).fit(range(len(each)))
        machine.label_binarizer_.classes_ = machine.classes_  # `fit` refuses some types of label
        machine.n_features_in_ = len(order)
    else:
        machine = _machine(model, order)
    if model.sigmoids is not None:
        _calibrate(machine, model.sigmoids, model.scheme)
    machine.get_feature_names_out = _naming(model.preparation.names_out()[order])
    return make_pipeline(*steps, machine) if steps else machine


def _naming(names: Array) -> Any:
    """A method that gives these names, and pickles without dsvm."""
    holder = FunctionTransformer(feature_names_out="one-to-one")
    holder.n_features_in_, holder.feature_names_in_ = len(names), names
    return holder.get_feature_names_out


def _calibrate(machine: Any, sigmoids: Array, scheme: str | None) -> None:
    """Gives the machine `predict_proba`. Its `predict` stays that of the decision values.

    LIBSVM's own probabilities come from an iteration that stops at an error of about 0.005. They
    serve only for one-vs-one, whose pairs nothing else in scikit-learn can couple.
    """
    if scheme == "ovo":
        machine.probability = machine._effective_probability = True
        machine._probA, machine._probB = np.array(sigmoids.T, order="C")
        return
    curves = [_SigmoidCalibration() for _ in sigmoids]
    for curve, (a, b) in zip(curves, sigmoids, strict=True):
        curve.a_, curve.b_ = a, b
    calibrated = _CalibratedClassifier(copy(machine), curves, classes=machine.classes_)
    machine.predict_proba = calibrated.predict_proba


def _machine(model: Model, order: Array) -> Any:
    """One of scikit-learn's SVMs, for the prepared columns in this order."""
    layout, kernel = layout_of(model, for_libsvm=True), model.kernel
    function = kernel.function
    if kernel.name in _FUNCTIONS:
        function = partial(_FUNCTIONS[kernel.name], gamma=kernel.gamma)
    is_sparse = model.sparse and function is None
    count = 2 if model.classes is None else len(model.classes)
    rows = (sparse.csr_matrix if is_sparse else np.array)(np.arange(2.0 * count)[:, None])
    machine = _CLASSES[model.parameters.task]().fit(rows, np.arange(2 * count) // 2)
    machine.set_params(
        kernel=function or kernel.name,
        gamma=kernel.gamma,
        degree=kernel.degree,
        coef0=kernel.coef0,
        **{name: getattr(model.parameters, name) for name in {*_CARRIED} & {*machine.get_params()}},
    )
    vectors, support = np.empty((0, 0)), model.solution.support[layout.order]
    machine.shape_fit_ = model.rows, len(order)
    if model.vectors is not None:
        vectors = model.vectors.whole()[layout.order][:, order].astype(np.float64)
    if function is not None:  # it is given these rows, and `support_` picks among them
        machine._BaseLibSVM__Xfit, machine.shape_fit_ = vectors, vectors.shape
        vectors, support = np.empty((0, 0)), np.arange(len(support))
    coefficients = layout.coefficients.toarray()
    if is_sparse:
        vectors, coefficients = _narrow(sparse.csr_matrix(vectors)), _every_entry(coefficients)
    else:
        vectors = np.ascontiguousarray(vectors)
    sign = -1 if model.scheme == "binary" else 1  # inside, the first class is the positive one
    machine.support_, machine.support_vectors_ = support.astype(np.int32), vectors
    machine.dual_coef_, machine._dual_coef_ = coefficients, sign * coefficients
    machine.intercept_, machine._intercept_ = layout.intercepts, sign * layout.intercepts
    counts = len(layout.order) if model.classes is None else layout.counts  # zeros count too
    machine._n_support = np.resize(counts, count).astype(np.int32)
    machine._gamma, machine.n_features_in_ = kernel.gamma, len(order)
    machine.fit_status_ = int(not model.converged)
    if model.classes is not None:
        machine.classes_, machine.class_weight_ = model.classes.copy(), np.array(model.class_weight)
    if model.parameters.task == "one-class":
        machine.offset_ = -layout.intercepts
    return machine


def _narrow(matrix: Any) -> Any:
    matrix.indices, matrix.indptr = (it.astype(np.int32) for it in (matrix.indices, matrix.indptr))
    return matrix.sorted_indices()


def _every_entry(table: Array) -> Any:
    """LIBSVM is handed the matrix's values alone, so its zeros must be among them."""
    matrix = sparse.csr_matrix(np.ones_like(table))
    matrix.data[:] = table.ravel()
    return matrix


def _preparing(preparation: Preparation) -> tuple[list[Any], Array]:
    """The steps before the SVM, and the place in dsvm's prepared row of each column they give."""
    columns, made_up_row = preparation.schema.columns, np.zeros((1, preparation.width))
    unit = [Normalizer().fit(made_up_row)] if preparation.scale == "unit" else []
    if columns is None or preparation.schema.arrays:  # genes come as a matrix
        places = np.arange(preparation.width)
        return [*_for_numbers(preparation, places), *unit], places
    from pandas import DataFrame

    for column in columns:
        if column.kind == "date":
            raise InputError(
                f'scikit-learn has no step that turns the dates of "{column.name}" into numbers. '
                "Make them numbers before training, or drop the column."
            )
    coded = np.array([column.kind == "category" for column in columns])
    numbers, names = np.flatnonzero(~coded), np.array([column.name for column in columns], object)
    parts = [("numbers", "passthrough", [*names[numbers]])]
    for at in np.flatnonzero(coded):
        fill = None if preparation.fill is None else int(preparation.fill[at])
        parts.append((f"categories{at}", _for_categories(columns[at], fill), [names[at]]))
    made_up = {
        it.name: np.array(it.categories[:1], object) if it.categories else 0.0 for it in columns
    }
    select = ColumnTransformer(parts, sparse_threshold=0, verbose_feature_names_out=False)
    select.fit(DataFrame(made_up, index=[0]))
    widths = [len(column.categories) or 1 for column in columns]
    order = np.argsort(coded.repeat(widths), kind="stable")
    origins = np.arange(len(columns)).repeat(widths)[order]
    floats = _step(np.asarray, dtype=float).fit(made_up_row)
    return [select, floats, *_for_numbers(preparation, origins), *unit], order


def _for_numbers(preparation: Preparation, origins: Array) -> list[Any]:
    """For columns that come from these stored ones. Those of categories are left as they are."""
    steps = []
    if preparation.fill is not None:
        steps.append(SimpleImputer(strategy="median").fit(preparation.fill[None, origins]))
    if preparation.factor is not None:
        centre = preparation.centre
        scaler = StandardScaler(with_mean=centre is not None).fit(np.zeros((1, len(origins))))
        scaler.scale_ = 1 / preparation.factor[origins]
        scaler.var_ = scaler.scale_**2
        if centre is not None:
            scaler.mean_ = centre[origins]
        steps.append(scaler)
    return steps


def _for_categories(column: Column, fill: int | None) -> Any:
    """Each text that pandas can make of a value becomes its category, and that is coded.

    The pickle must load without dsvm, so it cannot call `spelling`.
    """
    codes = codes_by_text(column)
    if fill is not None and fill >= 0:
        codes = dict.fromkeys(GAPS, fill) | codes
    categories = {text: column.categories[code] for text, code in codes.items()}
    return make_pipeline(
        _step(methodcaller("astype", object)),
        _step(methodcaller("map", str)),
        _step(methodcaller("map", categories.get)),
        _step(methodcaller("astype", object)),
        OneHotEncoder(
            categories=[list(column.categories)],
            handle_unknown="ignore",
            feature_name_combiner="{}={}".format,
        ),
    )


def _step(function: Any, **options: Any) -> Any:
    return FunctionTransformer(function, feature_names_out="one-to-one", kw_args=options)
