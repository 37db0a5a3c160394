"""Made-up tables for the commands' tests."""

import os

import numpy as np
import pandas as pd

SHOP = ["--target", "left", "--drop", "customer", "--scale", "standard"]


def shop(rows=240, seed=0):
    random = np.random.default_rng(seed)
    age, spent = random.normal(45, 12, rows).round(1), random.normal(300, 90, rows).round(2)
    region = random.choice(["north", "south", "west"], rows)
    leaning = (
        (age - 45) / 12 - (spent - 300) / 90 + (region == "west") + random.normal(0, 0.7, rows)
    )
    columns = {"age": age, "spent": spent, "region": region}
    ids = [f"{number:05}" for number in range(rows)]
    return pd.DataFrame({"customer": ids, **columns, "left": np.where(leaning > 0.5, "yes", "no")})


def points(rows=200, classes=2, seed=0):
    """Columns a, b and c, and the target y: overlapping classes, or without classes a number."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 3)).round(4)
    y = np.sin(2 * X[:, 0]) + X[:, 1] + random.normal(0, 0.3, rows)
    if classes:
        y = np.searchsorted(np.quantile(y, np.arange(1, classes) / classes), y)
    return pd.DataFrame(X, columns=[*"abc"]).assign(y=y)


def files():
    return sorted(os.listdir())
