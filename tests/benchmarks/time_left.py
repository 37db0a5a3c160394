"""The estimate of the time left against the truth, over the second half of real fits.

python -m tests.benchmarks.time_left                    replays the recorded histories
python -m tests.benchmarks.time_left NAME... [--keep]   fits these reference problems first
"""

import argparse
import json
import math
import time
from dataclasses import fields
from pathlib import Path

import numpy as np

from dsvm.runtime.coordinator.time_left import estimate
from dsvm.solver.records import Round
from tests.benchmarks.watch import header, row

SAMPLES = Path(__file__).parents[1] / "samples" / "histories.json"
FIGURES = ("seconds", "gap", "certified", "support", "free", "bound", "swapped", "entries")
TOL = 1e-3
END = 0.95  # of a fit: as the truth goes to zero, no estimate stays within a factor of it


def record(name):
    """On the clock of this process's CPU, which other load disturbs less."""
    from dsvm import SVC, SVR, NuSVC
    from tests.problems import load

    def note(it):
        figures = {**vars(it), "seconds": round(time.process_time() - began, 3)}
        rounds.append([figures[figure] for figure in FIGURES])

    problem = load("covtype").first(150_000) if name == "covtype150k" else load(name)
    kind = SVR if problem.regression else NuSVC if "nu" in problem.params else SVC
    kind(**problem.params).fit(problem.X[:3000], problem.y[:3000])  # loads the compiled loops
    rounds, began = [], time.process_time()
    kind(**problem.params, callback=note).fit(problem.X, problem.y)
    return {"seen": False, "rows": len(problem.y), "rounds": rounds}


def history(sample):
    blank = dict.fromkeys((field.name for field in fields(Round)), 0)
    rounds = (dict(zip(FIGURES, it, strict=True)) for it in sample["rounds"])
    return [Round(**blank | it | {"gaps": (it["gap"],)}) for it in rounds]


def ratios(sample):
    """Estimate over truth at 46 even moments, from records alone; NaN where there is none."""
    rounds, found = history(sample), []
    for now in np.linspace(0.5, END, 46) * rounds[-1].seconds:
        past = [it for it in rounds if it.seconds <= now]
        left = past and estimate(past, sample["rows"], TOL, now - past[-1].seconds)
        found.append(left / (rounds[-1].seconds - now) if past else math.nan)
    return np.array(found)


def within_two(ratios):
    return np.mean((ratios >= 0.5) & (ratios <= 2))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--keep", action="store_true", help="add them to the recorded histories")
    given, kept = parser.parse_args(), json.loads(SAMPLES.read_text())
    fresh = {name: record(name) for name in given.names}
    if given.keep:
        lines = (f"{json.dumps(name)}: {json.dumps(it)}" for name, it in (kept | fresh).items())
        SAMPLES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    header("problem", "calibrated on", "CPU s", "estimate / truth", "time within a factor of two")
    for name, sample in (fresh or kept).items():
        found = ratios(sample)
        span = f"{np.nanmin(found):.2f} to {np.nanmax(found):.2f}"
        seen, seconds = "yes" if sample["seen"] else "no", sample["rounds"][-1][0]
        row(name, seen, f"{seconds:.0f}", span, f"{within_two(found):.0%}")


if __name__ == "__main__":
    main()
