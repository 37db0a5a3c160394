"""A year of a nightly job on a window of three nights: append, remove, and train from yesterday.

    python -m tests.benchmarks.nights

Each night has 5,000 rows, and a column whose 100 values are all new. A time is the median of the
five nights up to the one named.
"""

import logging
import tempfile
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


def main():
    logging.getLogger("dsvm").setLevel("ERROR")  # each night warns of its new offers
    print(hardware())
    header("Night", "Seconds", "Store, kB", "Model's columns")
    model, seconds, figures = dsvm.SVC(kernel="linear", warm_start=True), [], []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for day in range(1, NIGHTS[-1] + 1):
            export(day, folder / "day.csv")
            seconds.append(timed(night, day, folder, model)[1])
            if day in NIGHTS:
                size = sum(
                    it.stat().st_size for it in (folder / "store").rglob("*") if it.is_file()
                )
                figures.append((np.median(seconds[-5:]), size / 1000, model.coef_.shape[1]))
                row(day, *map("{:{}f}".format, figures[-1], (".2", ".0", ".0")))
    assert np.all(np.divide(figures[1], figures[0]) < 1.2)


if __name__ == "__main__":
    main()
