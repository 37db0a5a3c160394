"""Tell-tale signs of a poor model or a misleading score, each with its likely cause."""

from collections.abc import Iterator
from functools import reduce
from itertools import product

import numpy as np

from dsvm.columns.learning import Ranges, scale_warning
from dsvm.columns.names import quoted
from dsvm.columns.schema import Column, Schema
from dsvm.model.fitted import Model
from dsvm.report.held_out import HeldOut
from dsvm.report.quality import figures, overlap, scored
from dsvm.report.words import METRICS, class_names, number
from dsvm.source import Chunk
from dsvm.training.train import on_sample, shortfall

_NEARLY_ALL = 0.9  # of the rows
_FLAT = 0.1  # the predictions' deviation, in that of the true values
_FEW_ROWS = 100  # on so many, an accuracy is uncertain by up to 0.1
_DROP = 0.2  # in skill, from cross-validation to the held-out data
_MOST_NAMED = 5


def signs(model: Model, held: HeldOut | None) -> list[str]:
    found = [shortfall(model), _support(model), _scales(model), *_of_search(model)]
    if held and held.shared and model.validation:  # else it is the verdict
        found.append(overlap(model, held))
    if held and held.sums:
        found += [*_of_predictions(model, held), *_of_data(model, held)]
    return [sign for sign in found if sign]


def _support(model: Model) -> str | None:
    solution, given = model.solution, model.parameters
    if not solution.support_count:
        cause = " epsilon is wider than the targets' spread: lower it." * given.regresses
        return f"No row is a support vector, so every row gets the same answer.{cause}"
    # The problems of one-vs-rest share the rows, so their union would be large in a sound model.
    each = solution.free + solution.bound
    count = solution.support_count if model.scheme == "ovo" else int(each.max())
    if count < _NEARLY_ALL * model.rows:
        return None
    if given.task not in ("classify", "regress") and given.nu >= _NEARLY_ALL:
        cause = "nu asks for that: lower it."
    elif solution.free.sum() > solution.bound.sum():
        cause = "The model may have memorised them: lower gamma, or scale the columns."
    elif given.task == "regress":
        cause = (
            "Most miss by more than epsilon. C and epsilon are in the target's units, and may be "
            "far too small for it: dsvm tune finds them."
        )
    else:
        cause = "Most are at the bound: C may be too small, or gamma far off. Try dsvm tune."
    which = "Every row" if count == model.rows else "Nearly every row"
    return f"{which} is a support vector ({count:,} of {model.rows:,}). {cause}"


def _scales(model: Model) -> str | None:
    """The support vectors stand for the training rows."""
    preparation = model.preparation
    if preparation.scale or model.vectors is None or not model.vectors.count:
        return None
    blocks = (Chunk(0, block, None, None) for _, block in model.vectors.segments())
    columns = tuple(map(Column, preparation.names)) if preparation.names else None
    ranges = reduce(Ranges.merge, map(Ranges.of, blocks))
    return scale_warning(Schema(preparation.width, columns), ranges, model.kernel.name)


def _of_search(model: Model) -> Iterator[str]:
    if sample := on_sample(model):
        yield sample
    if not (kept := model.validation):
        return
    if kept.shortfall:
        yield kept.shortfall
        return
    if kept.untried:  # models before version 4 keep only these counts
        yield (
            f"The search ran out of time, and left {kept.untried:,} of "
            f"{kept.untried + kept.candidates:,} candidates untried."
        )
    if kept.rows < model.rows:
        yield f"The search's score is from a subsample of {kept.rows:,} rows, which underrates it."


def _of_predictions(model: Model, held: HeldOut) -> Iterator[str]:
    if held.dots is not None:
        names = model.preparation.schema.targets or ("the target",)
        pairs = (it[:, ~np.isnan(it[0])] for it in held.dots.transpose(2, 1, 0))
        flat = [
            name
            for name, (true, predicted) in zip(names, pairs, strict=True)
            if len(true) > 1 and predicted.std() < _FLAT * true.std()
        ]
        if flat:
            which = f" of {quoted(flat, _MOST_NAMED)}" * bool(model.targets)
            yield f"The predictions{which} hardly vary: every row gets nearly the same answer."
        return
    if model.targets:
        tables = zip(model.targets, held.sums.each, strict=True)
        at = model.positive_code
        missed = [name for name, it in tables if it.counts[at].any() and not it.counts[:, at].any()]
    else:
        counts = held.sums.counts
        never = counts[:-1].any(axis=1) & ~counts.any(axis=0)
        missed = [name for name, it in zip(class_names(model), never, strict=True) if it]
    if missed:
        yield (
            f"The model never predicts {quoted(missed, _MOST_NAMED)}, which the scored data "
            "has. For rare classes, train with --class-weight balanced."
        )


def _of_data(model: Model, held: HeldOut) -> Iterator[str]:
    found = held.figures
    if held.reused and not held.shared:
        yield f"These are {scored(model, held)}, which flatters the model. Report on other rows."
    if found.get("unknown_labels"):
        yield "Some labels are none of the model's classes. Their rows count as errors."
    if found["rows"] == model.rows and model.vectors is None:
        yield (
            "The scored data has exactly as many rows as the training data. If they are the "
            "same rows, these scores flatter the model."
        )
    if held.sums.rows < _FEW_ROWS:
        yield f"Only {held.sums.rows:,} rows are scored, so chance sways the scores."
    scores = figures(model, held)
    for it, searched in product(scores, (it for it in scores if not it.held_out)):
        if it.metric == searched.metric and it.skill < searched.skill - _DROP:
            yield (
                f"{METRICS[it.metric]} is {number(it.score)} on {scored(model, held)}, against "
                f"{number(searched.score)} in cross-validation. The data may have changed, or "
                "related rows were on both sides of a fold: tune with --group or --time."
            )
