"""A year of a nightly job on a window of three nights: append, remove, and train from yesterday.

    python -m tests.benchmarks.nights

Each night has 5,000 rows, and a column whose 100 values are all new. The two nights that are
compared are run again from copies, 21 times each and by turns, lest the machine's drift count.
"""

import logging
import shutil
import tempfile
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd

import dsvm
from tests.benchmarks.watch import hardware, header, row, timed

ROWS, NIGHTS = 5000, (10, 365)


def export(day, file):
    random = np.random.default_rng(day)
    amount, channel = random.normal(size=ROWS), random.choice(["card", "web", "phone"], ROWS)
    offer = [f"offer-{day:03}-{it:02}" for it in random.integers(100, size=ROWS)]
    fraud = amount + (channel == "web") + 0.3 * random.normal(size=ROWS) > 2
    table = pd.DataFrame({"amount": amount, "channel": channel, "offer": offer, "fraud": fraud})
    table.to_csv(file, index=False)


def night(day, folder, model):
    dsvm.ingest(
        folder / "day.csv", folder / "store", target="fraud", append=True, batch=f"day-{day}"
    )
    dsvm.remove(folder / "store", keep_last=3)
    model.fit(folder / "store").save(folder / "model")


def again(day, kept, model):
    """The night's seconds, from what it found; and the store's kB and the model's columns after."""
    with tempfile.TemporaryDirectory() as name:
        folder, model = shutil.copytree(kept, Path(name) / "copy"), deepcopy(model)
        seconds = timed(night, day, folder, model)[1]
        size = sum(it.stat().st_size for it in (folder / "store").rglob("*") if it.is_file())
    return seconds, size / 1000, model.coef_.shape[1]


def main():
    logging.getLogger("dsvm").setLevel("ERROR")  # each night warns of its new offers
    print(hardware())
    header("Night", "Seconds", "Store, kB", "Model's columns")
    model, eves = dsvm.SVC(kernel="linear", warm_start=True), []
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name) / "job").mkdir()
        for day in range(1, NIGHTS[-1] + 1):
            export(day, folder / "day.csv")
            if day in NIGHTS:
                eves.append((day, shutil.copytree(folder, f"{folder}-{day}"), deepcopy(model)))
            night(day, folder, model)
        figures = np.median([[again(*it) for it in eves] for _ in range(21)], axis=0)
    for day, (seconds, size, columns) in zip(NIGHTS, figures, strict=True):
        row(day, f"{seconds:.3f}", f"{size:.0f}", f"{columns:.0f}")
    assert np.all(figures[1] / figures[0] < 1.2)


if __name__ == "__main__":
    main()
