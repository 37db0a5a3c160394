#!/bin/sh
# From a CSV file to predictions, on scikit-learn's handwritten digits.
# Usage: sh examples/demo.sh DIR, with dsvm and its python on PATH.
set -eu

mkdir -p -- "${1:?Usage: sh examples/demo.sh DIR}"
cd -- "$1"

python - <<'PYTHON'
from sklearn.datasets import load_digits

digits = load_digits(as_frame=True).frame.rename(columns={"target": "digit"})
digits = digits.sample(frac=1, random_state=0).astype(int)
digits[:1400].to_csv("train.csv", index=False)
digits[1400:].to_csv("test.csv", index_label="image")
PYTHON

step() {
    printf '\n$ %s\n' "$*"
    "$@"
}

step dsvm ingest train.csv digits.zarr --target digit
step dsvm train digits.zarr model.zarr -C 10 --workers 2
step dsvm predict model.zarr test.csv predictions.csv --id image
step head -n 4 predictions.csv
step dsvm evaluate model.zarr test.csv
