"""The options that say which model to train, and how long to try."""

from contextlib import suppress
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Option

from dsvm.sizes import parse_seconds

if TYPE_CHECKING:
    from dsvm.inputs.sources import DataSource
    from dsvm.model.parameters import Parameters


def _gamma(text: str) -> float | str:
    with suppress(ValueError):
        return text if text in ("scale", "auto") else float(text)
    raise typer.BadParameter(f"{text!r} is not a number, scale or auto.")


def _seconds(text: str) -> float:
    if (seconds := parse_seconds(text)) is not None:
        return seconds
    raise typer.BadParameter(f"{text!r} is not a time, such as 90s, 5m or 4h.")


_Task = Literal["classify", "regress", "nu-classify", "nu-regress", "one-class"]
_Kernel = Literal[
    "linear", "poly", "rbf", "sigmoid", "laplacian", "chi2", "tanimoto", "precomputed"
]

# By the names of the fields of Parameters, whose defaults the help repeats.
SEARCHED = {
    "C": Annotated[
        float | None, Option("-C", "--cost", help="Price of slack: 1. inf is a hard margin.")
    ],
    "gamma": Annotated[
        str | None,
        Option("--gamma", parser=_gamma, metavar="G", help="A number, auto, or by default scale."),
    ],
    "epsilon": Annotated[float | None, Option("--epsilon", help="Half-width of the tube: 0.1.")],
}
MODEL = {
    "task": Annotated[_Task | None, Option("--task", help="By default classify.")],
    "kernel": Annotated[_Kernel | None, Option("--kernel", help="By default rbf.")],
    "sigma": Annotated[float | None, Option("--sigma", help="RBF width: gamma = 1 / 2 sigma^2.")],
    "degree": Annotated[int | None, Option("--degree", help="Of the poly kernel: 3.")],
    "coef0": Annotated[float | None, Option("--coef0", help="Of poly and sigmoid: 0.")],
    "nu": Annotated[float | None, Option("--nu", help="Of the nu tasks and one-class: 0.5.")],
    "multiclass": Annotated[
        Literal["ovr", "ovo"] | None,
        Option("--multiclass", help="One-vs-rest, the default, or one-vs-one."),
    ],
    "class_weight": Annotated[
        list[str] | None,
        Option("--class-weight", metavar="balanced|LABEL=W", help="Scales C; repeatable."),
    ],
    "probability": Annotated[
        bool | None, Option("--probability", help="Calibrate probabilities, by five more fits.")
    ],
    "scale": Annotated[
        Literal["standard", "minmax", "unit", "none"] | None,
        Option("--scale", help="Scale the columns, or with unit the rows."),
    ],
    "scale_target": Annotated[
        bool | None,
        Option("--scale-target", help="C, epsilon and tol count in the targets' deviations."),
    ],
    "missing": Annotated[
        Literal["median", "drop"] | None,
        Option("--missing", help="Fill gaps, or leave their rows out of training."),
    ],
    "tol": Annotated[float | None, Option("--tol", help="The gap at which to stop: 0.001.")],
    "random_state": Annotated[
        int | None,
        Option("--seed", min=0, max=2**63, metavar="N", help="Draws folds and samples: 0."),
    ],
}
Sample = Annotated[
    int | None,
    Option("--sample", min=1, metavar="N", help="Use a stratified sample of this many rows."),
]
LIMITS = {
    "sample": Sample,
    "max_iter": Annotated[
        int | None, Option("--max-iter", min=1, metavar="N", help="Stop after this many rounds.")
    ],
    "max_time": Annotated[
        float | None,
        Option("--max-time", parser=_seconds, metavar="TIME", help="Stop after this, such as 4h."),
    ],
    "checkpoint": Annotated[
        str | None,
        Option(
            "--checkpoint", metavar="PATH", help="A folder to save progress in, and resume from."
        ),
    ],
    "checkpoint_every": Annotated[
        float | None,
        Option("--checkpoint-every", parser=_seconds, metavar="TIME", help="By default 5m."),
    ],
}


def parameters(context: typer.Context, **instead: Any) -> "Parameters":
    """An option that the task or kernel would ignore is refused: it is a slip."""
    from dsvm.errors import InputError
    from dsvm.model.parameters import Parameters, parameters_in_use

    values = {**context.params, **instead}
    values["class_weight"] = _class_weight(values["class_weight"])
    values["scale"] = None if values["scale"] == "none" else values["scale"]
    names = [field.name for field in fields(Parameters)]
    given = {name: values[name] for name in names if values.get(name) is not None}
    try:
        chosen = Parameters(**given)
    except InputError as error:
        raise typer.BadParameter(str(error)) from None
    for name in given.keys() - {*parameters_in_use(chosen), "random_state"}:
        raise typer.BadParameter(
            f"It has no meaning with --task {chosen.task} and --kernel {chosen.kernel}. "
            "Leave it out, or change those.",
            param_hint="-C" if name == "C" else f"--{name.replace('_', '-')}",
        )
    return chosen


def _class_weight(given: list[str] | None) -> dict[str, float] | str | None:
    if not given or [*given] == ["balanced"]:
        return given[0] if given else None
    with suppress(ValueError):
        pairs = [(label, float(weight)) for label, weight in (it.rsplit("=", 1) for it in given)]
        if len(dict(pairs)) < len(set(pairs)):
            raise typer.BadParameter("Give each label one weight.", param_hint="--class-weight")
        return dict(pairs)
    raise typer.BadParameter("Write balanced, or LABEL=WEIGHT.", param_hint="--class-weight")


def with_typed_labels(chosen: "Parameters", source: "DataSource") -> "Parameters":
    """The labels in --class-weight are text until the data says what type they have."""
    if not isinstance(chosen.class_weight, dict) or not source.has_labels:
        return chosen
    y = source.part(0, 1).read().y
    assert y is not None

    def typed(label: str) -> Any:
        with suppress(ValueError, KeyError):
            if y.dtype.kind == "b":
                return {"true": True, "false": False}[label.lower()]
            return {"i": int, "u": int, "f": float}[y.dtype.kind](label)
        return label

    weights = {typed(label): weight for label, weight in chosen.class_weight.items()}
    return replace(chosen, class_weight=weights)
