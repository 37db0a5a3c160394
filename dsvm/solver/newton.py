"""The start for a linear kernel on few columns: Newton's method on the smoothed primal.

With slack = |y - w.x - w0| - epsilon on the side that a row can take, the hinge is smoothed over a
width h, so that beta = bound x clip(slack / h + 1/2, 0, 1). At the smoothed optimum w = sum(beta x)
and sum(beta) = 0, and the gap of that beta is at most h. So h shrinks, down to below `tol`.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.jit import inner, jit
from dsvm.kernels.rows import Flat, add_row, dot
from dsvm.solver.operator import Operator
from dsvm.solver.problem import Batch, LabelledRows, Labels
from dsvm.solver.progress import Progress
from dsvm.solver.starts import Sparse, gathered, mended

MOST_COLUMNS = 400  # a pass costs columns^2 for each row on the ramp
_MOST_PASSES = 300
_NARROWING = 5.0
# Lengths of a step. With few rows on the ramp and unscaled columns, 1e-7 of it can be too much.
_TRIALS = np.array([0, *(0.25 ** np.arange(25, 0, -1)), 0.5, 1, 2])


def suits(operator: Operator, small: bool) -> bool:
    """For the linear kernel. Its many passes need resident rows. Small, well-scaled problems do
    without.
    """
    batch, scope = operator.batch, operator.scope
    return (
        scope.width <= MOST_COLUMNS
        and not (batch.hard or batch.finds_epsilon or batch.fill is not None)
        and scope.resident
        and ((scope.rows > 2000 and not small) or scope.traits.rounding * batch.high.max() > 1e-2)
    )


@dataclass(frozen=True)
class Iterate:
    problem: int
    normal: Array  # w, then w0
    width: float  # h
    direction: Array | None = None  # if given, the pass only measures slopes along it


@inner
def _ramp(r: float, low: float, high: float, epsilon: float, h: float) -> tuple[float, float]:
    """beta at the residual r, and its derivative."""
    steepness = 1 / h
    above, below = (r - epsilon) * steepness + 0.5, (-r - epsilon) * steepness + 0.5
    beta = high * min(max(above, 0.0), 1.0) + low * min(max(below, 0.0), 1.0)
    return beta, (high * (0 < above < 1) - low * (0 < below < 1)) * steepness


@jit
def _measure(
    block: Flat, labels: Labels, table: Array, epsilon: float, h: float, vectors: Array, out: Array
) -> None:
    """out[0] = beta and out[1] = its derivative, for each row; vectors[1] += sum(beta x)."""
    for i in range(out.shape[1]):
        kind, weight = labels.kind[i], labels.weight[i]
        r = table[0, kind] + labels.value[i] - dot(block, i, vectors[0]) - vectors[0, -1]
        beta, out[1, i] = _ramp(r, table[1, kind] * weight, table[2, kind] * weight, epsilon, h)
        out[0, i] = beta
        if beta != 0:
            add_row(block, i, beta, vectors[1])
            vectors[1, -1] += beta


@jit
def _slopes(
    block: Flat, labels: Labels, table: Array, epsilon: float, h: float, vectors: Array, out: Array
) -> None:
    """For each trial length t in out[0]: out[1] += sum(beta(w + t d) x.d), with d = vectors[1]."""
    for i in range(len(labels.kind)):
        kind, weight = labels.kind[i], labels.weight[i]
        low, high = table[1, kind] * weight, table[2, kind] * weight
        r = table[0, kind] + labels.value[i] - dot(block, i, vectors[0]) - vectors[0, -1]
        along = dot(block, i, vectors[1]) + vectors[1, -1]
        for t in range(out.shape[1]):
            out[1, t] += along * _ramp(r - out[0, t] * along, low, high, epsilon, h)[0]


def _arguments(batch: Batch, point: Iterate, held: LabelledRows) -> tuple[object, ...]:
    other = np.zeros_like(point.normal) if point.direction is None else point.direction
    epsilon, vectors = float(batch.epsilon[point.problem]), np.stack([point.normal, other])
    labels = held.labels.of(batch, point.problem)
    return held.rows.flat, labels, batch.table(point.problem), epsilon, point.width, vectors


def _pass(batch: Batch, points: list[Iterate], held: LabelledRows) -> list[Array]:
    """For each point, the slopes; or the Hessian, with sum(beta x) as one more row."""
    results = []
    for point in points:
        arguments = _arguments(batch, point, held)
        if point.direction is not None:
            slopes = np.stack([_TRIALS, np.zeros_like(_TRIALS)])
            _slopes(*arguments, slopes)
            results.append(slopes[1])
            continue
        values = np.empty((2, len(held.rows)))
        _measure(*arguments, values)
        on_ramp = np.flatnonzero(values[1])
        total = np.zeros((len(point.normal) + 1, len(point.normal)))
        total[-1] = arguments[-1][1]  # type: ignore[index]
        for start in range(0, len(on_ramp), 2048):
            some = on_ramp[start : start + 2048]
            scaled = np.ones((len(some), len(point.normal)))
            scaled[:, :-1] = held.rows[some].as_form(is_sparse=False).block()
            scaled *= np.sqrt(values[1, some, None])
            total[:-1] += scaled.T @ scaled
        results.append(total)
    return results


def _multipliers(batch: Batch, points: list[Iterate], held: LabelledRows) -> list[Sparse]:
    """beta(w + d), to first order. A narrow ramp magnifies the rounding of w.x, and d undoes it."""
    starts = []
    for point in points:
        assert point.direction is not None
        beta, slope = values = np.empty((2, len(held.rows)))
        _measure(*_arguments(batch, replace(point, direction=None), held), values)
        on_ramp = np.flatnonzero(slope)
        along = held.rows[on_ramp].project(point.direction[None, :-1])[0] + point.direction[-1]
        beta[on_ramp] -= slope[on_ramp] * along
        starts.append((held.rows.ids[beta != 0], beta[beta != 0]))
    return starts


def start(operator: Operator, tol: float) -> list[Progress]:
    batch, width = operator.batch, operator.scope.width
    ridge = np.r_[np.ones(width), 0.0]

    def over_rows(points: list[Iterate]) -> list[Array]:
        return operator.reduce(partial(_pass, batch, points), _added)

    def aim(point: Iterate, total: Array) -> Iterate:
        hessian, gradient = total[:-1] + np.diag(ridge), ridge * point.normal - total[-1]
        hessian[-1, -1] += 1e-12 * hessian[-1, -1] or batch.high.max() / point.width
        scale = 1 / np.sqrt(np.diagonal(hessian))
        system = hessian * np.outer(scale, scale) + 1e-15 * np.eye(width + 1)
        return replace(point, direction=-scale * np.linalg.solve(system, scale * gradient))

    highest, negated_lowest = operator.reduce(_targets, _higher)
    middle, spread = (highest - negated_lowest) / 2, highest + negated_lowest
    first = np.r_[np.zeros(width), middle]
    points = [Iterate(at, first, max(2.0, spread)) for at in range(len(batch))]
    going = list(range(len(batch)))
    for _ in range(_MOST_PASSES // 2):
        moving = [points[at] for at in going]
        aimed = list(map(aim, moving, over_rows(moving)))
        for point, loss_slopes in zip(aimed, over_rows(aimed), strict=True):
            assert point.direction is not None
            weighted = ridge * point.direction
            slopes = weighted @ point.normal + _TRIALS * (weighted @ point.direction) - loss_slopes
            length = float(np.interp(0, np.maximum.accumulate(slopes), _TRIALS))
            h, last = point.width, point.width <= tol / 2
            # The full step ends where the slope is zero only if no row crossed an end of its ramp.
            settled = slopes[0] >= 0 or abs(slopes[-2]) <= (1e-7 if last else 0.2) * abs(slopes[0])
            if settled and last:
                going.remove(point.problem)
            elif settled:
                h = max(h / _NARROWING, tol / 2)
            points[point.problem] = Iterate(
                point.problem, point.normal + length * point.direction, h
            )
        if not going:
            break
    aimed = list(map(aim, points, over_rows(points)))
    problems = mended(operator, gathered(operator, partial(_multipliers, batch, aimed)))
    return [replace(it, w0=point.normal[-1]) for it, point in zip(problems, points, strict=True)]


def _targets(held: LabelledRows) -> Array:
    return np.array([held.labels.value.max(), -held.labels.value.min()])


def _added(some: list[Array], others: list[Array]) -> list[Array]:
    return [one + other for one, other in zip(some, others, strict=True)]


def _higher(some: Array, others: Array) -> Array:
    return np.maximum(some, others)
