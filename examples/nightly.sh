#!/bin/sh
# One night of a job that retrains on a rolling window. Any step may be killed and run again.
# Usage: sh examples/nightly.sh DIR DAY, for DAY = 1, 2, 3, ... with dsvm and its python on PATH.
set -eu

mkdir -p -- "${1:?Usage: sh examples/nightly.sh DIR DAY}"
cd -- "$1"
day=${2:?Usage: sh examples/nightly.sh DIR DAY}

# Made-up payments stand in for a real export: a day's settled ones, some of them kept apart for
# calibration, and the open ones that are to be scored.
python - "$day" <<'PYTHON'
import sys

import numpy as np
import pandas as pd

random = np.random.default_rng(int(sys.argv[1]))
for name in "settled", "held-out", "open":
    amount, hour = random.lognormal(3, 1, 1500).round(2), random.integers(0, 24, 1500)
    channel = random.choice(["card", "web", "phone"], 1500)
    risk = np.log(amount) + 2 * (hour < 5) + (channel == "web") + random.normal(0, 0.5, 1500)
    table = pd.DataFrame({"amount": amount, "hour": hour, "channel": channel, "fraud": risk > 6})
    table.to_csv(f"{name}.csv", index_label="payment")
PYTHON

dsvm ingest settled.csv window.zarr --append --batch "day-$day" --target fraud --aside payment
dsvm remove window.zarr --keep-last 3
dsvm train window.zarr model.zarr --warm-start model.zarr --scale standard -C 10 --workers 0
dsvm calibrate model.zarr held-out.csv served.zarr --threshold recall=0.9
dsvm predict served.zarr open.csv flagged.csv --id payment --probability
