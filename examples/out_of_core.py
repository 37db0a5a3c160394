"""A store larger than the memory budget: the fit is cut short, and goes on from its checkpoint."""

import warnings

import dask.array as da

import dsvm

BUDGET = "160MB"

# 256 MB of rows, made and written block by block: two classes with a clear margin.
random = da.random.default_rng(0)
y = random.integers(0, 2, 500_000, chunks=10_000)
X = random.standard_normal((500_000, 128), chunks=(10_000, 128))
X = (X + 3 * y[:, None]).astype("float32")
dsvm.ingest(X, "large.zarr", target=y, memory=BUDGET)
print(f"The store holds {X.nbytes / 1e6:.0f} MB, and the budget is {BUDGET}.")


def show(record):
    read = record.bytes_read / 1e6
    print(f"round {record.number}: gap {record.gap:.2g}, {read:.0f} MB read")


options = {"gamma": 1e-3, "memory": BUDGET, "checkpoint": "checkpoints", "callback": show}
with warnings.catch_warnings(action="ignore"):  # that it has not converged
    dsvm.SVC(max_iter=1, **options).fit("large.zarr")  # Ctrl-C would leave a checkpoint too

print("Stopped. A new estimator finds the checkpoint:")
model = dsvm.SVC(**options).fit("large.zarr")
print(f"Certified: {model.certified_}, with {len(model.support_)} support vectors.")
