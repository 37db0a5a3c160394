"""From an exact model and a sample with its decision values, to the model that imitates it."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from dsvm.arrays import Array, Block
from dsvm.kernels.rows import Rows
from dsvm.kernels.threads import Threads, usable_cores
from dsvm.model import outputs
from dsvm.model.classes import pairs
from dsvm.model.compression.descent import batch_size, can_move, moved
from dsvm.model.compression.least_squares import (
    BLOCK_ROWS,
    Examples,
    coefficients_of,
    forward_selection,
)
from dsvm.model.compression.record import Compression
from dsvm.model.fitted import Model
from dsvm.model.vectors import Vectors

_CANDIDATES = 2  # for each vector; their Gram matrix costs the square of this
_ASIDE = 10  # one row in so many checks the choices, and another measures the loss
# The rows nearest to a change of label count several times. On noisy data a quarter fewer labels
# then change, and the decision values are no worse.
_CLOSE_SHARE, _CLOSE_TIMES = 0.06, 3


def least_rows(vectors: int) -> int:
    """A sample must leave a row for each vector, once rows are put aside."""
    return vectors + 2 * max(1, -(-vectors // (_ASIDE - 2)))


def working_bytes(model: Model, vectors: int) -> float:
    """What `imitate` allocates beside its sample: the most of selecting and of moving."""
    candidates, batch = _CANDIDATES * vectors, batch_size(vectors)
    selecting = 8 * candidates * (candidates + vectors + BLOCK_ROWS + 4 * model.problems)
    if model.vectors is None:
        return selecting
    descending = 4 * batch * (3 * vectors + 3 * model.problems) + 8 * vectors**2
    if can_move(model.kernel, Rows.of(model.vectors.rows[:0])):
        descending += 8 * model.preparation.width * (7 * vectors + 3 * batch)
    return max(selecting, descending) + 4 * candidates * model.vectors.row_bytes


def imitate(model: Model, X: Block, decisions: Array, count: int) -> Model:
    """X is prepared rows, and `decisions` the model's values for them, rows x problems.

    The intercepts stay, so that both models agree far from the data.
    """
    random, exact_vectors = np.random.default_rng(0), len(model.solution.support)
    order, aside = random.permutation(len(decisions)), max(1, len(decisions) // _ASIDE)
    held_out, used = order[:aside], order[aside:]
    spreads = decisions.std(axis=0)
    spreads[spreads == 0] = 1
    if count >= exact_vectors:
        small = _with(model, _rows_at(model, np.arange(exact_vectors)), model.solution.beta)
        used = used[:0]
    else:
        stressed = random.permutation(_stressed(model, decisions, used[aside:]))
        values = decisions - model.intercepts
        values /= spreads  # so that every problem counts alike
        threads = Threads(model.threads or usable_cores())
        examples = Examples(model.kernel, Rows.of(X), values, threads)
        fitting, checking = examples[stressed], examples[used[:aside]]
        del examples, values  # with many classes, the values are most of the sample
        vectors = _chosen(_candidates(model, count, random), count, fitting, checking, random)
        coefficients, _ = coefficients_of(vectors, fitting, checking)
        small = _with(model, vectors, (coefficients * spreads * model.divisors).T)
    exact = decisions[held_out]
    found = small.decide_prepared(X[held_out])
    changed = outputs.predictions(model, found) != outputs.predictions(model, exact)
    record = Compression(
        vectors=len(small.solution.support),
        exact_vectors=exact_vectors,
        fitted_rows=len(used),
        held_out_rows=len(held_out),
        changed=None if model.parameters.regresses else float(changed.mean()),
        rms_error=float(np.sqrt(np.square(found - exact).mean())),
        max_error=float(np.abs(found - exact).max()),
        relative_error=float(np.sqrt(np.square((found - exact) / spreads).mean())),
    )
    return replace(small, compression=record)


def _stressed(model: Model, decisions: Array, rows: Array) -> Array:
    """The rows, and those near a boundary again."""
    if model.parameters.regresses:
        return rows
    close = rows[np.argsort(_leads(model, decisions)[rows])[: int(_CLOSE_SHARE * len(rows))]]
    return np.concatenate([rows, *[close] * (_CLOSE_TIMES - 1)])


def _leads(model: Model, decisions: Array) -> Array:
    """How far each row's decision values are from giving another label."""
    if model.scheme == "ovr" and not model.targets:
        second, best = np.partition(decisions, -2, axis=1)[:, -2:].T
        return best - second
    if model.scheme == "ovo":
        votes = outputs.votes(model, decisions)
        winners, (first, second) = votes.argmax(axis=1)[:, None], pairs(votes.shape[1])
        own = (winners == first) | (winners == second)
        return np.abs(decisions).min(axis=1, where=own, initial=np.inf)
    return np.abs(decisions).min(axis=1)


def _candidates(model: Model, count: int, random: np.random.Generator) -> Rows:
    """Support vectors, drawn by their share of the multipliers in each problem."""
    sizes = abs(model.solution.beta)
    totals = sizes.sum(axis=1)
    shares = (1 / np.where(totals > 0, totals, 1)) @ sizes + np.finfo(float).eps
    size = min(len(shares), _CANDIDATES * count)
    places = random.choice(len(shares), size, replace=False, p=shares / shares.sum())
    return _rows_at(model, np.sort(places))


def _rows_at(model: Model, places: Array) -> Rows:
    """A precomputed kernel knows its vectors by their numbers alone."""
    vectors = model.vectors
    block = np.zeros((len(places), 1)) if vectors is None else vectors.take(places).whole()
    return Rows.of(block, model.solution.support[places])


def _chosen(
    candidates: Rows, count: int, fitting: Examples, checking: Examples, random: np.random.Generator
) -> Rows:
    """The best of the candidates; moved, if that helps on rows that did not move them."""
    some = fitting[: 2 * batch_size(count)]
    selected = candidates[forward_selection(*some.normal_equations(candidates), count)]
    if not can_move(fitting.kernel, selected):
        return selected
    choices = selected, moved(selected, fitting, random)
    return min(choices, key=lambda vectors: coefficients_of(vectors, some, checking)[1])


def _with(model: Model, vectors: Rows, beta: Block) -> Model:
    """The model on these vectors, with nothing left of its certificate or its score."""
    model = replace(model, validation=None, sampled=None)
    unknown, none = np.full(model.problems, np.nan), np.zeros_like(model.solution.free)
    solution = replace(
        model.solution,
        support=vectors.ids,
        beta=sparse.csr_array(beta),
        objective=unknown,
        norm=unknown,
        gap=unknown,
        free=none,
        bound=none,
        certified=False,
        reason="compressed",
        history=[],
    )
    # Without a gap, a one-class boundary would be moved by all of `tol`.
    shift = replace(model, solution=solution).offsets - model.offsets
    solution = replace(solution, w0=solution.w0 - shift)
    if model.vectors is None:
        return replace(model, solution=solution)
    block = vectors.as_form(model.vectors.sparse).block()
    return replace(model, solution=solution, vectors=Vectors.held(block, model.budget))
