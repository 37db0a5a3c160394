"""What follows from a model's decision values (rows x problems): labels, scores, claims, slack."""

from functools import lru_cache

import numpy as np
from scipy import sparse
from scipy.special import expit

from dsvm.arrays import Array
from dsvm.columns.labels import as_numbers, check_targets
from dsvm.errors import InputError
from dsvm.model.classes import UNKNOWN, codes_of, pairs, signs
from dsvm.model.fitted import Model
from dsvm.model.probabilities import from_decisions


def predictions(model: Model, decisions: Array, break_ties: bool | None = None) -> Array:
    """Labels in their own type, targets, or +-1 for inliers. The first of tied classes wins."""
    decisions = _from_thresholds(model, decisions)
    if model.targets:
        return decisions if model.classes is None else model.classes[(decisions > 0) * 1]
    if model.parameters.regresses:
        return decisions[:, 0]
    if model.classes is None:
        return np.where(decisions[:, 0] >= 0, 1, -1)
    if model.scheme == "binary":
        return model.classes[(decisions[:, 0] > 0).astype(np.intp)]
    break_ties = model.parameters.break_ties if break_ties is None else break_ties
    by_votes = model.scheme == "ovo" and not break_ties
    return model.classes[(votes if by_votes else scores)(model, decisions).argmax(axis=1)]


def _from_thresholds(model: Model, decisions: Array) -> Array:
    return decisions if model.thresholds is None else decisions - model.thresholds


def scores(model: Model, decisions: Array) -> Array:
    """One value a row, or with more than two classes one for each class, or one for each label.

    Under one-vs-one that is the class's votes, moved by less than 1/3 by its summed decision
    values, as in scikit-learn.
    """
    if model.scheme != "ovo":
        return decisions if model.scheme == "ovr" else decisions[:, 0]
    confidence = (_sides(model) @ decisions.T).T
    return votes(model, decisions) + confidence / (3 * (np.abs(confidence) + 1))


def pairwise(model: Model, decisions: Array) -> Array:
    """Under one-vs-one, a value for each pair of classes."""
    return decisions


def votes(model: Model, decisions: Array) -> Array:
    """Rows x classes: how many of its pairs each class wins."""
    sides = _sides(model)
    as_second = np.arange(sides.shape[0])  # class c is the second of c pairs
    return (sides @ (decisions.T > 0).astype(np.float32)).T + as_second


def _sides(model: Model) -> sparse.csr_array:
    """Classes x pairs: +1 for a pair's first class, -1 for its second."""
    assert model.classes is not None
    return _sides_of(len(model.classes))


@lru_cache(8)  # building it takes longer than predicting a row
def _sides_of(classes: int) -> sparse.csr_array:
    first, second = pairs(classes)
    places = np.concatenate([first, second]), np.tile(np.arange(len(first)), 2)
    return sparse.csr_array((np.repeat(np.array([1, -1], np.float32), len(first)), places))


def claims(model: Model, decisions: Array) -> Array:
    """Rows x classes: whether the row is on the class's side in every problem made for it."""
    decisions = _from_thresholds(model, decisions)
    if model.scheme == "binary":
        return np.hstack([decisions < 0, decisions > 0])
    if model.scheme == "ovr":
        return decisions > 0
    won = votes(model, decisions)
    return won == won.shape[1] - 1


def probabilities(model: Model, decisions: Array) -> Array:
    """Rows x classes; with several labels, rows x labels: the probability of the second class."""
    if model.lacks_calibration:
        raise InputError(
            "The model has no probabilities: its fit reached --max-time before they were "
            "calibrated. Train it again with more time, or go on from its checkpoint."
        )
    if model.sigmoids is None or model.classes is None:
        raise InputError(
            "The model was trained without probabilities. Train it with --probability "
            "(in Python, probability=True), or run `dsvm calibrate` on rows that it has not seen."
        )
    if model.targets:
        return expit(-(decisions * model.sigmoids[:, 0] + model.sigmoids[:, 1]))
    return from_decisions(decisions, model.sigmoids, len(model.classes), model.scheme)


def sides_of(model: Model, codes: Array) -> Array:
    """Rows x problems: +1 or -1 for rows of these classes, and 0 where a problem has no use."""
    assert model.classes is not None
    if model.targets:
        return 2.0 * codes - 1
    return signs(len(model.classes), model.parameters.multiclass).T[codes]


def slack(model: Model, decisions: Array, y: Array | None) -> Array:
    """How far each row lies beyond its margin or the tube; a column for each of many problems."""
    if model.parameters.task == "one-class":
        return np.maximum(0, -decisions[:, 0])
    if y is None:
        raise InputError("Slack is measured against labels, and the data has none. Pass y.")
    check_targets(y, model.targets)
    if model.classes is None:
        distance = np.abs(as_numbers(y) - predictions(model, decisions))
        return np.maximum(0, distance - model.solution.epsilon / model.divisors)
    codes = codes_of(y, model.classes)
    if (codes == UNKNOWN).any():
        raise InputError(
            f"The label {y[codes == UNKNOWN].tolist()[0]!r} is none of the model's classes. "
            "Leave its rows out."
        )
    targets = sides_of(model, codes)
    slacks = np.maximum(0, np.abs(targets) - targets * decisions)
    return slacks[:, 0] if model.scheme == "binary" else slacks
