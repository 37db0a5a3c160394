"""The scores of the trivial model, which gives every row the same answer."""

import math
from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.workflows.metrics import Confusion, Errors, Targets


def trivial_scores(sums: Any) -> dict[str, float]:
    """On the rows of these sums. A regression answers the mean, whose MAE they cannot tell."""
    if isinstance(sums, Targets):
        return _mean([trivial_scores(each) for each in sums.each])
    if isinstance(sums, Errors):
        rmse = math.sqrt(sums.spread / sums.weight) if sums.weight else math.nan
        return {"rmse": rmse, "r2": 0.0}
    assert isinstance(sums, Confusion)
    return of_classes(sums.counts[:-1].sum(axis=1), sums.counts[-1].sum())


def of_classes(weights: Array, unknown: float = 0.0) -> dict[str, float]:
    """For each metric, that of the class that suits it best. `weights` are [targets x] classes."""
    if weights.ndim > 1:
        return _mean([of_classes(each) for each in weights])
    if not weights.any():
        return {}
    shares, present = weights / (weights.sum() + unknown), np.count_nonzero(weights)
    f1, binary = 2 * shares / (1 + shares), len(shares) == 2
    return {
        "accuracy": float(shares.max()),
        "balanced_accuracy": 1 / present,
        "f1": float(f1[1] if binary else f1.max() / present),
        "roc_auc": 0.5,
        "average_precision": float(shares[1] if binary else shares.sum() / present),
    }


def _mean(each: list[dict[str, float]]) -> dict[str, float]:
    known = [it for it in each if it and not any(map(math.isnan, it.values()))]
    return {name: float(np.mean([it[name] for it in known])) for name in next(iter(known), ())}
