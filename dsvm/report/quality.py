"""The model's scores beside those of the trivial model, and what they come to."""

import math
from dataclasses import dataclass

import numpy as np

from dsvm.model.fitted import Model
from dsvm.report.held_out import HeldOut
from dsvm.report.metrics import ERRORS, trivial_scores
from dsvm.report.words import METRICS, class_names, number

_SLIGHT = 0.2  # of the way from the trivial model to a perfect one


@dataclass(frozen=True)
class Figure:
    metric: str
    score: float
    trivial: float
    held_out: bool  # else cross-validated

    @property
    def skill(self) -> float:
        """0 for the trivial model and 1 for a perfect one. Errors are squared, to agree with R2."""
        if self.metric in ERRORS:
            return 1 - (self.score / self.trivial) ** 2 if self.trivial > 0 else math.nan
        return (self.score - self.trivial) / (1 - self.trivial) if self.trivial < 1 else math.nan


@dataclass(frozen=True)
class Grade:
    grade: str  # "good", "weak", "poor" or "unknown": also a class of the style sheet
    headline: str
    reason: str


def figures(model: Model, held: HeldOut | None) -> list[Figure]:
    """The held-out ones, with the leading one first, and then the search's."""
    found = []
    if held and held.sums:
        trivial = trivial_scores(held.sums)
        found = [
            Figure(metric, held.figures[metric], trivial.get(metric, math.nan), True)
            for metric in METRICS
            if not math.isnan(held.figures.get(metric, math.nan))
        ]
    if kept := model.validation:
        found.append(Figure(kept.metric, kept.score, kept.trivial, False))
    return found


def verdict(model: Model, held: HeldOut | None) -> Grade:
    telling = [it for it in figures(model, held) if not math.isnan(it.skill)]
    if held and held.sums and trivial_scores(held.sums).get("balanced_accuracy") == 1:
        telling = [it for it in telling if not it.held_out]  # one class alone tells nothing
    if held and held.shared:
        telling = [it for it in telling if not it.held_out]
        if not telling:
            return Grade("unknown", "These rows overlap the training data", overlap(model, held))
    if not telling:
        return Grade("unknown", "Quality not measured", _why_not(model, held))
    lead = telling[0]
    where = f"on {scored(model, held)}" if held and lead.held_out else "in cross-validation"
    answer = "the mean" if model.parameters.regresses else "one class"
    reason = (
        f"{METRICS[lead.metric]} is {number(lead.score)} {where}. The trivial model, which "
        f"answers {answer} for every row, scores {number(lead.trivial)}."
    )
    if lead.skill <= 1e-9:
        return Grade("poor", "No better than the trivial model", reason)
    if lead.skill < _SLIGHT:
        return Grade("weak", "Little better than the trivial model", reason)
    return Grade("good", "Better than the trivial model", reason)


def scored(model: Model, held: HeldOut) -> str:
    """What the rows are to the model."""
    if held.shared:
        return "training rows"
    if held.reused:
        chose = model.thresholds is not None
        return "the rows that chose the threshold" if chose else "the rows that calibrated it"
    return "the held-out data"


def cut(model: Model) -> str | None:
    """Where a model with thresholds cuts, and by which rule."""
    if model.thresholds is None:
        return None
    rule = model.recalibration and model.recalibration.rule
    chosen = f" The rule {rule} chose that." * bool(rule)
    if model.targets:
        return f"Each label is cut at its own threshold: see the parameters.{chosen}"
    called = f'"{class_names(model)[model.positive_code]}"'
    side = "above" if model.positive_sign > 0 else "below"
    words = f"A row is called {called} where its decision value is {side} "
    words += number(model.thresholds[0])
    if (probabilities := model.threshold_probabilities) is not None:
        words += f", which is where its probability is above {number(probabilities[0])}"
    return f"{words}.{chosen}"


def overlap(model: Model, held: HeldOut) -> str:
    return (
        f"{held.shared:,} of the model's {len(model.solution.support):,} support vectors are among "
        f"the rows of {held.name}, so they overlap the training data and their scores flatter the "
        "model. Pass --data with rows that it was not trained on."
    )


def _why_not(model: Model, held: HeldOut | None) -> str:
    if model.parameters.task == "one-class" and not (held and held.sums):
        share = f"nu allows up to {model.parameters.nu:.1%} of the training rows outside."
        if held is None:
            return f"A one-class model is scored only on labelled --data. Its {share}"
        return (
            "Without labels (--target), a one-class model is not scored. It calls "
            f"{held.figures['outlier_share']:.1%} of the given rows outliers; its {share}"
        )
    if held:
        return "All scored rows have the same label, so the trivial model is perfect on them."
    return (
        "The model has no cross-validated score, and no held-out data was given. Convergence "
        "says that the fit found its optimum, not that it predicts well. Pass --data with rows "
        "that it was not trained on, or train it with dsvm tune."
    )


def weakest_first(held: HeldOut) -> list[int]:
    """The places of the targets or the classes, by R2 or F1. Those without a score come last."""
    each = held.figures.get("per_target") or held.figures.get("per_class", [held.figures])
    return np.argsort([it.get("f1", it.get("r2", math.nan)) for it in each], kind="stable").tolist()
