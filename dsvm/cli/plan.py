"""What `train --plan` and `tune --plan` print."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from dsvm.cli.console import print_json, print_table

if TYPE_CHECKING:
    from dsvm.runtime.plan import Plan
    from dsvm.tuning.cost.estimate import Estimate

Planning = Annotated[
    bool, typer.Option("--plan", help="Only print the memory plan, and estimate the cost.")
]


def print_plan(plan: "Plan", estimate: "Estimate | None", as_json: bool) -> None:
    if as_json:
        sizes = {name: it for name, it in vars(plan).items() if isinstance(it, int | float)}
        sizes["resident_share"] = plan.resident_share
        print_json({**plan.resources._asdict(), **sizes, "estimate": estimate and asdict(estimate)})
        return
    print_table(["memory", "size", "holds"], plan.lines())
    if estimate is not None:
        print()
        _print_estimate(estimate)


def _print_estimate(estimate: "Estimate") -> None:
    from dsvm.budget import format_bytes
    from dsvm.display.markup import span

    figures = [
        ("time", span, estimate.seconds, estimate.seconds_range),
        ("support vectors", _count, estimate.support_vectors, estimate.support_vectors_range),
        ("model", format_bytes, estimate.model_bytes, estimate.model_bytes_range),
    ]
    lines = [(name, show(it), " to ".join(map(show, ends))) for name, show, it, ends in figures]
    print_table(["estimate", "about", "range"], lines)
    print(
        f"From fits of up to {estimate.sample_rows:,} rows. Workers at hand: {estimate.workers:,}. "
        f"Workers worth having: {estimate.workers_worth_having:,}."
    )


def _count(value: float) -> str:
    return f"{float(f'{value:.2g}'):,.0f}"
