"""The KKT conditions, in terms of the residual r = y - K beta.

A row that can rise has up = r - epsilon if beta >= 0, else r + epsilon. One that can fall has
down = r - epsilon if beta > 0, else r + epsilon. The gap is max(up) - min(down).
"""

import math
from typing import NamedTuple

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.jit import inner, jit

# The extreme residuals among rows that move on the positive, or on the negative, side of zero.
UP_PLUS, DOWN_PLUS, UP_MINUS, DOWN_MINUS = range(4)


class Rule(NamedTuple):
    """What holds beside the box and the sum: see `problem.Batch`."""

    epsilon: float
    sided: bool = False
    budgeted: bool = False
    spare: float = 0.0  # of the budget

    @property
    def finds_epsilon(self) -> bool:
        return self.sided or self.budgeted


class Standing(NamedTuple):
    top: float  # max(up)
    bottom: float  # min(down)
    epsilon: float

    @property
    def gap(self) -> float:
        return max(0.0, self.top - self.bottom)

    @property
    def w0(self) -> float:
        return midpoint(self.top, self.bottom)


def midpoint(a: float, b: float) -> float:
    """Of an interval; its one finite end if it is open."""
    if math.isfinite(a):
        return (a + b) / 2 if math.isfinite(b) else a
    return b if math.isfinite(b) else 0.0


def found_epsilon(rule: Rule, plus: float, minus: float) -> float:
    """Epsilon, given where the free rows' residuals lie on each side: at w0 +- epsilon."""
    if rule.sided:
        return (plus - minus) / 2
    if rule.budgeted:
        return 0.0 if rule.spare > 0 else max(0.0, (plus - minus) / 2)
    return rule.epsilon


def standing(extremes: Array, rule: Rule) -> Standing:
    up_plus, down_plus, up_minus, down_minus = extremes.tolist()
    epsilon = found_epsilon(rule, midpoint(up_plus, down_plus), midpoint(up_minus, down_minus))
    top = max(up_plus - epsilon, up_minus + epsilon)
    return Standing(top, min(down_plus - epsilon, down_minus + epsilon), epsilon)


@inner
def offsets(beta: float, low: float, high: float, epsilon: float) -> tuple[float, float]:
    """up - r and down - r; infinite where the row cannot move that way."""
    rise = -epsilon if beta >= 0 else epsilon
    fall = -epsilon if beta > 0 else epsilon
    return rise if beta < high else -np.inf, fall if beta > low else np.inf


@jit
def find_extremes(beta: Array, low: Array, high: Array, residual: Array, out: Array) -> None:
    a, b, c, d = -np.inf, np.inf, -np.inf, np.inf
    for i in range(len(beta)):
        r, rises, falls = residual[i], beta[i] < high[i], beta[i] > low[i]
        a = r if rises & (beta[i] >= 0) & (r > a) else a
        b = r if falls & (beta[i] > 0) & (r < b) else b
        c = r if rises & (beta[i] < 0) & (r > c) else c
        d = r if falls & (beta[i] <= 0) & (r < d) else d
    out[UP_PLUS], out[DOWN_PLUS], out[UP_MINUS], out[DOWN_MINUS] = a, b, c, d


@jit
def raise_violations(
    beta: Array, low: Array, high: Array, residual: Array, w0: float, epsilon: float, out: Array
) -> None:
    """Raise out[0] to up - w0, and out[1] to w0 - down."""
    for i in range(len(beta)):
        rise, fall = offsets(beta[i], low[i], high[i], epsilon)
        up, down = residual[i] + rise - w0, w0 - residual[i] - fall
        out[0, i] = up if up > out[0, i] else out[0, i]
        out[1, i] = down if down > out[1, i] else out[1, i]


def is_free(beta: Array, low: Array, high: Array) -> Array:
    return (beta != 0) & (beta > low) & (beta < high)
