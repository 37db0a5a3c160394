"""Checking an estimator's arguments, in the words that scikit-learn's users and tools expect."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from dsvm.arrays import Array
from dsvm.columns.schema import Column, Schema
from dsvm.errors import InputError
from dsvm.inputs.anndata import is_anndata
from dsvm.model.fitted import Model
from dsvm.model.parameters import check_choice, check_number
from dsvm.sizes import parse_bytes, parse_seconds
from dsvm.solver.records import Round
from dsvm.stores.location import Location
from dsvm.training.train import Run


def run_of(estimator: Any) -> Run:
    """All but the client, which depends on the input."""
    rounds, callback, checkpoint = estimator.max_iter, estimator.callback, estimator.checkpoint
    if rounds is not None:
        check_number("max_iter", rounds, "a whole number above 0, or -1 for no limit", _is_limit)
    check_choice("warm_start", estimator.warm_start, (True, False))
    if callback is not None and not callable(callback):
        raise InputError(f"callback must be a function of one round's record, not {callback!r}.")
    return Run(
        memory=bytes_of(estimator.memory),
        max_rounds=None if rounds in (None, -1) else int(rounds),
        max_seconds=None if estimator.max_time is None else _seconds(estimator, "max_time"),
        checkpoint=None if checkpoint is None else Location(checkpoint, estimator.storage_options),
        checkpoint_seconds=_seconds(estimator, "checkpoint_every"),
        callback=partial(_print_round, callback) if estimator.verbose else callback,
        advise=partial(warnings.warn, stacklevel=4),  # the caller of `fit`
    )


def _is_limit(rounds: Any) -> bool:
    return isinstance(rounds, Integral) and (int(rounds) > 0 or rounds == -1)


def _print_round(callback: Callable[[Round], object] | None, record: Round) -> object:
    print(
        f"round {record.number}: gap {record.gap:.3g}, objective {record.objective:.8g}, "
        f"{record.support:,} support vectors, {record.seconds:.1f} s"
    )
    return callback(record) if callback else None


def bytes_of(memory: Any) -> int | None:
    if isinstance(memory, str):
        return parse_bytes(memory)
    if memory is None:
        return None
    check_number("memory", memory, "bytes, or a size such as '2GB'", lambda n: 1 <= n < math.inf)
    return int(memory)


def _seconds(estimator: Any, name: str) -> float:
    value = getattr(estimator, name)
    if isinstance(value, str) and (seconds := parse_seconds(value)) is not None:
        return seconds
    check_number(name, value, "seconds, or a time such as '5m'", lambda seconds: seconds >= 0)
    return float(value)


def seed_of(random_state: Any) -> int | None:
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None:
        return None
    if not isinstance(random_state, Integral) or not 0 <= int(random_state) < 2**64:
        raise InputError(
            "random_state must be a whole number that is not negative, a RandomState or None, "
            f"not {random_state!r}."
        )
    return int(random_state)


def check_training_input(X: Any, y: Any) -> None:
    shape: Any = getattr(X, "shape", ())
    if len(shape) == 2 and shape[1] == 0:
        raise InputError(
            f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required. Check the input."
        )
    if isinstance(X, np.ndarray) and X.dtype == object:
        _check_objects(X)
    if getattr(y, "shape", ())[1:] == (1,):
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. Pass y.ravel().",
            DataConversionWarning,
            stacklevel=4,  # the caller of `fit`
        )


class _NoNumber(InputError, TypeError):
    """scikit-learn raises a TypeError here."""


def _check_objects(X: Array) -> None:
    try:
        X.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise _NoNumber(
            f"X holds a value that is no number ({error}). Convert it, or pass a data frame, "
            "whose text columns are read as categories."
        ) from error


def check_width(X: Any, model: Model, estimator: str) -> None:
    """Of an array. A frame's columns are matched by name instead."""
    shape: Any = getattr(X, "shape", ())
    width = model.preparation.schema.width
    if len(shape) != 2 or hasattr(X, "columns") or is_anndata(X) or math.isnan(shape[1]):
        return
    if shape[1] != width:
        raise InputError(
            f"X has {shape[1]} features, but {estimator} is expecting {width} features as input. "
            "Give it the training data's columns, in the same order."
        )


def renamed(schema: Schema, names: Any) -> Schema:
    texts = [] if isinstance(names, str) else [str(name) for name in names]
    if not len(texts) == len(set(texts)) == schema.width:
        raise InputError(
            f"feature_names_in_ must be {schema.width} different names, one for each column, or "
            f"None. These are {len(texts)}, of which {len(set(texts))} differ."
        )
    old = schema.columns or (Column(""),) * schema.width
    columns = tuple(replace(column, name=text) for column, text in zip(old, texts, strict=True))
    return replace(schema, columns=columns)
