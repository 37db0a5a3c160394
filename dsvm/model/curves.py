"""ROC AUC and average precision of any number of rows, in bounded memory."""

import math
from dataclasses import dataclass

import numpy as np

from dsvm.arrays import Array
from dsvm.errors import InputError

_MAGNITUDE = np.int64(2**63 - 1)  # the bits of a float64 but its sign
CURVE_POINTS = 2**20  # over all classes: 24 MB
_POINT_BYTES = 1000  # of the budget for each point: merging makes several copies


def curve_points(budget: int) -> int:
    return min(CURVE_POINTS, budget // _POINT_BYTES)


@dataclass(frozen=True)
class Curve:
    """The weight of the positive and of the negative rows at each score.

    Past `most` different scores, their last bits are dropped until they fit. The result does not
    depend on the order in which curves are merged.
    """

    keys: Array  # sorted integers, ordered as the scores are
    positive: Array
    negative: Array
    most: int
    dropped: int = 0  # bits

    @classmethod
    def of(cls, scores: Array, positive: Array, weight: Array, most: int) -> "Curve":
        return cls(ordered_bits(scores), weight * positive, weight * ~positive, most)._tidied()

    def merge(self, other: "Curve") -> "Curve":
        dropped, both = max(self.dropped, other.dropped), (self, other)
        return Curve(
            np.concatenate([each.keys >> (dropped - each.dropped) for each in both]),
            np.concatenate([each.positive for each in both]),
            np.concatenate([each.negative for each in both]),
            self.most,
            dropped,
        )._tidied()

    def _tidied(self) -> "Curve":
        order = np.argsort(self.keys, kind="stable")  # linear on two sorted runs
        keys, dropped = self.keys[order], self.dropped
        while np.count_nonzero(keys[1:] != keys[:-1]) >= self.most:
            keys, dropped = keys >> 1, dropped + 1
        firsts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]][: len(keys)])
        sums = (np.add.reduceat(side[order], firsts) for side in (self.positive, self.negative))
        return Curve(keys[firsts], *sums, self.most, dropped)  # type: ignore[call-arg, arg-type]

    @property
    def roc_auc(self) -> float:
        """The chance that a positive row outscores a negative one; a tie counts half."""
        return self._of_pairs(self.positive @ (np.cumsum(self.negative) - self.negative / 2))

    @property
    def roc_auc_error(self) -> float:
        """The most by which dropping bits can have moved `roc_auc`."""
        return self._of_pairs(self.positive @ self.negative / 2) if self.dropped else 0.0

    @property
    def average_precision(self) -> float:
        positive, negative = self.positive[::-1], self.negative[::-1]
        found, steps = np.cumsum(positive), positive > 0
        if not steps.any():
            return math.nan
        precision = found[steps] / (found + np.cumsum(negative))[steps]
        return float(positive[steps] @ precision / found[-1])

    def best_thresholds(self) -> dict[str, dict[str, float]]:
        """For each metric, the threshold above which rows are best called positive, and its score.

        It lies midway between two scores. Of equally good ones, it is the nearest to zero.
        """
        if not (self.positive.any() and self.negative.any()):
            return {}
        cuts, found, rejected = self._cuts()
        positive, negative = found[0], rejected[-1]
        scores = {
            "accuracy": (found + rejected) / (positive + negative),
            "balanced_accuracy": (found / positive + rejected / negative) / 2,
            "f1": 2 * found / (positive + found + negative - rejected),
        }
        best = {
            name: np.where(it == it.max(), abs(cuts), np.inf).argmin()
            for name, it in scores.items()
        }
        return {
            name: {"threshold": float(cuts[at]), "score": float(scores[name][at])}
            for name, at in best.items()
        }

    def cut(self, rule: str) -> float:
        """The best threshold for a metric. For "precision=P" that of the most recall with such
        precision, and for "recall=R" the highest with such recall.
        """
        metric, _, least = rule.partition("=")
        if not least:
            return self.best_thresholds()[metric]["threshold"]
        cuts, found, rejected = (it[:-1] for it in self._cuts())
        reached = found / (
            found[0] if metric == "recall" else found + self.negative.sum() - rejected
        )
        if not (enough := reached >= float(least) - 1e-12).any():
            raise InputError(
                f"No threshold gives a precision of {least} on these rows: the most is "
                f"{reached.max():.3g}. Ask for less."
            )
        if metric == "precision":
            enough &= found == found[enough].max()
        return float(cuts[enough][-1])

    def _cuts(self) -> tuple[Array, Array, Array]:
        """Rising thresholds; the positive weight above each, and the negative weight below."""
        missed, rejected = (np.r_[0, np.cumsum(side)] for side in (self.positive, self.negative))
        first = self.keys << self.dropped
        lowest, highest = _score(first), _score(first + ((1 << self.dropped) - 1))
        middle = highest[:-1] / 2 + lowest[1:] / 2
        between = np.where(middle < lowest[1:], middle, highest[:-1])
        cuts = np.r_[np.nextafter(lowest[0] - 1, -np.inf), between, highest[-1] + 1]
        return cuts, missed[-1] - missed, rejected

    def _of_pairs(self, weight: float) -> float:
        pairs = self.positive.sum() * self.negative.sum()
        return float(weight / pairs) if pairs else math.nan


def ordered_bits(scores: Array) -> Array:
    """Integers that are ordered as the scores are."""
    bits = (scores.astype(np.float64) + 0.0).view(np.int64)  # adding 0 turns -0 into 0
    return np.where(bits < 0, bits ^ _MAGNITUDE, bits)


def _score(keys: Array) -> Array:
    return np.where(keys < 0, keys ^ _MAGNITUDE, keys).view(np.float64)
