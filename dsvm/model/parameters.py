"""The options that say which model is wanted, checked once."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

import numpy as np

from dsvm.arrays import Array, Block
from dsvm.columns.preparation import MISSING, SCALES
from dsvm.errors import InputError
from dsvm.kernels.functions import COMPILED, OF_COUNTS

TASKS = ("classify", "regress", "nu-classify", "nu-regress", "one-class")
KERNELS = (*COMPILED, "precomputed")
CALLABLE = "callable"  # the name of a kernel that is a Python function

KernelFunction = Callable[[Block, Block], Array]
_OF_TASK = {
    "classify": ("C", "multiclass", "class_weight", "probability"),
    "nu-classify": ("nu", "multiclass", "class_weight", "probability"),
    "regress": ("C", "epsilon", "scale_target"),
    "nu-regress": ("C", "nu", "scale_target"),
    "one-class": ("nu",),
}
_OF_KERNEL = {
    "poly": ("gamma", "degree", "coef0"),
    "rbf": ("gamma", "sigma"),
    "sigmoid": ("gamma", "coef0"),
    "laplacian": ("gamma",),
    "chi2": ("gamma",),
}


@dataclass(frozen=True)
class Parameters:
    """They mean what the estimators' do. A task ignores those that it has no use for."""

    task: str = "classify"
    kernel: str | KernelFunction = "rbf"
    C: float = 1.0
    nu: float = 0.5
    epsilon: float = 0.1
    gamma: float | str = "scale"
    sigma: float | None = None
    degree: int = 3
    coef0: float = 0.0
    tol: float = 1e-3
    scale: str | None = None
    missing: str | None = None
    multiclass: str = "ovr"
    class_weight: Mapping[Any, float] | str | None = None
    probability: bool = False
    random_state: int | None = None  # draws the folds that probabilities are calibrated on
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    scale_target: bool = False

    def __post_init__(self) -> None:
        check_choice("task", self.task, TASKS)
        check_choice("scale", self.scale, (*SCALES, None))
        check_choice("missing", self.missing, (*MISSING, None))
        check_choice("multiclass", self.multiclass, ("ovr", "ovo"))
        check_choice("decision_function_shape", self.decision_function_shape, ("ovr", "ovo"))
        check_choice("probability", self.probability, (True, False))
        check_choice("break_ties", self.break_ties, (True, False))
        check_choice("scale_target", self.scale_target, (True, False))
        if self.task == "nu-regress":
            check_number("C", self.C, "a finite number above 0", lambda C: 0 < C < math.inf)
        check_number("C", self.C, "above 0, or inf for a hard margin", lambda C: C > 0)
        check_number("nu", self.nu, "above 0 and at most 1", lambda nu: 0 < nu <= 1)
        check_number("epsilon", self.epsilon, "a finite number, at least 0", _not_negative)
        check_number("tol", self.tol, "a finite number above 0", _positive)
        self._check_kernel()
        self._check_class_weight()
        if self.probability and not self.classifies:
            raise InputError(f"The task {self.task} has no classes to give probabilities of.")

    def _check_kernel(self) -> None:
        if not callable(self.kernel):
            check_choice("kernel", self.kernel, KERNELS)
        if not (isinstance(self.gamma, str) and self.gamma in ("scale", "auto")):
            wanted = "'scale', 'auto' or a finite number, at least 0"
            check_number("gamma", self.gamma, wanted, _not_negative)
        check_number("degree", self.degree, "a whole number, at least 0", _count)
        check_number("coef0", self.coef0, "a finite number", math.isfinite)
        if self.sigma is not None:
            check_number("sigma", self.sigma, "a finite number above 0", _positive)
            if self.kernel != "rbf" or self.gamma != "scale":
                raise InputError(
                    "sigma is the width of the RBF kernel, and sets gamma to 1 / (2 sigma^2). "
                    "Give it with kernel='rbf', and without gamma."
                )
        if self.kernel == "precomputed" and (self.scale or self.missing):
            raise InputError(
                "A precomputed kernel matrix cannot be scaled or filled. Leave out scale and "
                "missing, and prepare the rows before you compute the matrix."
            )

    def _check_class_weight(self) -> None:
        if isinstance(self.class_weight, Mapping):
            for label, weight in self.class_weight.items():
                name = f"class_weight[{label!r}]"
                check_number(name, weight, "a finite number, at least 0", _not_negative)
        elif self.class_weight not in ("balanced", None):
            raise InputError(
                "class_weight must be 'balanced', a dict from label to weight, or None, "
                f"not {self.class_weight!r}."
            )

    @property
    def classifies(self) -> bool:
        return self.task in ("classify", "nu-classify")

    @property
    def regresses(self) -> bool:
        return self.task in ("regress", "nu-regress")

    @property
    def of_counts(self) -> bool:
        """Whether the kernel takes no negative values. Scaling then shifts no column."""
        return self.kernel_name in OF_COUNTS

    @property
    def kernel_name(self) -> str:
        return self.kernel if isinstance(self.kernel, str) else CALLABLE

    def to_json(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        if isinstance(self.class_weight, Mapping):  # JSON's keys are text, and labels need not be
            values["class_weight"] = [list(pair) for pair in self.class_weight.items()]
        if not self.scale_target:  # earlier formats lack it
            del values["scale_target"]
        return {**values, "kernel": self.kernel_name}

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Parameters":
        weights = values["class_weight"]
        weights = dict(weights) if isinstance(weights, list) else weights
        return cls(**{**values, "class_weight": weights})


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if isinstance(value, np.ndarray) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_number(name: str, value: Any, wanted: str, allowed: Callable[[Any], bool]) -> None:
    if not isinstance(value, Real) or not allowed(value):
        raise InputError(f"{name} must be {wanted}, not {value!r}.")


def _positive(value: float) -> bool:
    return 0 < value < math.inf


def _not_negative(value: float) -> bool:
    return 0 <= value < math.inf


def _count(value: float) -> bool:
    return isinstance(value, Integral) and int(value) >= 0


def parameters_in_use(parameters: Parameters) -> tuple[str, ...]:
    """The names of those that mean something to this task and kernel."""
    own = *_OF_TASK[parameters.task], *_OF_KERNEL.get(parameters.kernel_name, ())
    return "task", "kernel", *own, "tol", "scale", "missing"
