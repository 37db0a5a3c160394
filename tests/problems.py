"""The public reference problems, read from the folder that DSVM_DATA names."""

import gzip
import lzma
import os
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import load_svmlight_file, make_classification
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import minmax_scale, normalize, scale

DATA = Path(os.environ.get("DSVM_DATA", "/nonexistent"))
FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
LONG_CHUNK = 65_536


@dataclass(frozen=True)
class Problem:
    X: object
    y: np.ndarray
    X_test: object
    y_test: np.ndarray
    params: dict

    @property
    def regression(self):
        return "epsilon" in self.params

    def first(self, rows):
        return replace(self, X=self.X[:rows], y=self.y[:rows])

    def as_csr(self):
        return replace(self, X=sparse.csr_matrix(self.X), X_test=sparse.csr_matrix(self.X_test))

    def score(self, predicted):
        """Accuracy, or RMSE for regression."""
        if self.regression:
            return float(np.sqrt(np.mean((predicted - self.y_test) ** 2)))
        return float(np.mean(predicted == self.y_test))


def libsvm(name, columns, dense=True):
    with (lzma.open if name.endswith(".xz") else open)(DATA / name, "rb") as file:
        X, y = load_svmlight_file(file, n_features=columns, zero_based=False)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return X.toarray() if dense else X, y


def table(name):
    values = np.loadtxt(DATA / name, delimiter=",", skiprows=1)
    return values[:, :-1], values[:, -1]


def split(X, y, test_rows):
    order = np.random.RandomState(0).permutation(len(y))
    train, test = order[test_rows:], order[:test_rows]
    return X[train], y[train], X[test], y[test]


def flights():
    """Standardised numbers, one-hot carriers and origins; and the delays in minutes."""
    frame = pd.read_csv(DATA / "flights.csv.xz", keep_default_na=False)
    codes = pd.get_dummies(frame[["carrier", "origin"]], dtype=float)
    return np.c_[scale(frame.iloc[:, :11].to_numpy(float)), codes], frame["delay"].to_numpy(float)


def images(part, rows):
    with gzip.open(FASHION / f"{part}-images-idx3-ubyte.gz") as file:
        X = np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 784)
    with gzip.open(FASHION / f"{part}-labels-idx1-ubyte.gz") as file:
        y = np.frombuffer(file.read(), np.uint8, offset=8)
    return X[:rows] / 255, y[:rows].astype(int)


def _four_kinds(y):
    return np.where(np.isin(y, (0, 2, 5, 9)), 1, -1)


def shifted(shifts, rows):
    """Fashion-MNIST, rolled by each of these pixels, on the unrolled images' 48 principal axes."""
    X, y = images("train", None)
    mean = X.mean(axis=0)
    axes = np.linalg.eigh((X - mean).T @ (X - mean))[1][:, :-49:-1]
    rolled = (np.roll(X.reshape(-1, 28, 28), it, (1, 2)).reshape(X.shape) for it in shifts)
    X = np.concatenate([(it - mean) @ axes for it in rolled])
    X, y, _, _ = split(X, np.tile(_four_kinds(y), len(shifts)), 0)
    return Problem(X[:rows], y[:rows], X[-10_000:], y[-10_000:], dict(C=10, gamma=0.05))


def noise(rows):
    X, y = make_classification(
        rows, 30, n_informative=20, n_clusters_per_class=4, flip_y=0.1, random_state=0
    )
    X = scale(X)
    return Problem(X, y, X[:10_000], y[:10_000], dict(C=10, gamma=1 / 30))


def mixed(rows, seed=0, counts=False):
    """Sums of two of news20's articles, and the first one's class."""
    X, y = libsvm("news20.xz", 62061, dense=False)
    X = X if counts else TfidfTransformer(sublinear_tf=True).fit_transform(X)
    a, b = np.random.RandomState(seed).randint(len(y), size=(2, rows))
    X = X[a] + X[b] if counts else normalize(X[a] + 0.8 * X[b])
    return X.astype(np.float32), y[a]


def hashed(X, columns=2**20):
    places = np.random.RandomState(0).randint(columns, size=X.shape[1]).astype(np.int32)
    X = sparse.csr_matrix(
        (X.data.copy(), places[X.indices], X.indptr.copy()), (X.shape[0], columns)
    )
    X.sum_duplicates()
    return X


def linear(X, y, C=1):
    return Problem(X, y, X[:10_000], y[:10_000], dict(kernel="linear", C=C))


def embeddings(rows, width=768):
    """Unit rows around a common direction, with a falling spectrum and a noisy linear border."""
    random = np.random.default_rng(0)
    latent = random.standard_normal((rows, width), np.float32) / np.sqrt(
        np.arange(1, width + 1, dtype=np.float32)
    )
    score = latent @ random.normal(size=width)
    turn = np.linalg.qr(random.normal(size=(width, width)))[0].astype(np.float32)
    X = normalize(latent @ turn + random.normal(size=width).astype(np.float32) / 10)
    return X, np.where(score + 0.3 * score.std() * random.normal(size=rows) > 0, 1, -1)


def long_chunk(start, rows):
    """Of 30 correlated columns, and two classes with a noisy and slightly curved border."""
    random = np.random.default_rng(0)
    mixing = (random.normal(size=(30, 30)) / np.sqrt(30) + np.eye(30) / 2).astype(np.float32)
    normal = random.normal(size=30) / np.sqrt(30)
    random = np.random.default_rng([0, start + 1])
    X = random.standard_normal((min(LONG_CHUNK, rows - start), 30), np.float32) @ mixing
    noise = random.standard_normal(len(X))
    above = X @ normal + 0.3 * X[:, 0] * X[:, 1] + 0.5 * noise > 0.4
    return X, np.where(above, 1, -1).astype(np.int8)


def long_rows(rows):
    chunks = (long_chunk(start, rows) for start in range(0, rows, LONG_CHUNK))
    return [*map(np.concatenate, zip(*chunks, strict=True))]


def small_classes(classes, rows, width=64):
    """So many rows around each of so many centres, for training and again for the test."""
    random, y = np.random.default_rng(0), np.tile(np.arange(classes), rows)
    centres = 0.6 * random.normal(size=(classes, width))
    X, X_test = (centres[y] + random.normal(size=(len(y), width)) for _ in range(2))
    return Problem(X, y, X_test[:2000], y[:2000], dict(C=10, gamma=0.01, multiclass="ovo"))


@cache
def load(name):
    match name:
        case "heart_scale":
            return Problem(*libsvm(name, 13), *libsvm(name, 13), dict(C=1, gamma=1 / 13))
        case "svmguide1":
            return Problem(*libsvm(name, 4), *libsvm("svmguide1.t", 4), dict(C=1, gamma=0.25))
        case "ijcnn1":
            parts = *libsvm("ijcnn1.xz", 22), *libsvm("ijcnn1.t.xz", 22)
            return Problem(*parts, dict(C=32, gamma=2))
        case "a9a":
            parts = *libsvm("a9a.xz", 123), *libsvm("a9a.t.xz", 123)
            return Problem(*parts, dict(C=32, gamma=2**-7))
        case "w8a":
            return Problem(*split(*libsvm("w8a.xz", 300), 9749), dict(C=8, gamma=2**-5))
        case "cadata":
            X, y = table("cadata.csv.xz")
            return Problem(*split(scale(X), y / 1e5, 2640), dict(C=10, gamma=0.5, epsilon=0.1))
        case "letter":
            parts = *libsvm("letter.xz", 16), *libsvm("letter.t.xz", 16)
            return Problem(*parts, dict(C=16, gamma=4))
        case "news20":
            X, y = libsvm("news20.xz", 62061, dense=False)
            X_test, y_test = libsvm("news20.t.xz", 62061, dense=False)
            return Problem(normalize(X), y, normalize(X_test), y_test, dict(C=8, gamma=0.5))
        case "covtype":
            X, y = table("covtype.csv.xz")
            parts = split(minmax_scale(X), np.where(y == 2, 1, -1), 116203)
            return Problem(*parts, dict(C=32, gamma=32))
        case "covtype100k":
            return load("covtype").first(100_000)
        case "covtype10k":
            return load("covtype").first(10_000)
        case "flights":
            X, delay = flights()
            return Problem(*split(X, np.where(delay > 15, 1, -1), 25724), dict(C=1, gamma=0.07))
        case "cover7":
            return Problem(*split(*table("covtype.csv.xz"), 20_000), {}).first(100_000)
        case "elevation":
            cover = load("cover7")
            X, y, X_test, y_test = (
                cover.X[:, 1:],
                cover.X[:, 0],
                cover.X_test[:, 1:],
                cover.X_test[:, 0],
            )
            return Problem(X, y, X_test, y_test, dict(epsilon=0.1))
        case "late":
            X, delay = flights()
            return Problem(*split(X, np.where(delay > 15, 1, -1), 20_000), {}).first(100_000)
        case "flights100k":
            return load("flights").first(100_000)
        case "flights100k-nu":  # about the nu of flights100k's optimum
            return replace(load("flights100k"), params=dict(nu=0.45, gamma=0.07))
        case "delay100k":
            X, delay = flights()
            parts = split(X, scale(delay), 25724)
            return Problem(*parts, dict(C=1, gamma=0.07, epsilon=0.1)).first(100_000)
        case "fashion20k":
            parts = *images("train", 20_000), *images("t10k", 10_000)
            return Problem(*parts, dict(C=10, gamma=0.01))
        case "fashion60k":  # with the labels of shifted150k
            (X, y), (X_test, y_test) = images("train", None), images("t10k", None)
            return Problem(X, _four_kinds(y), X_test, _four_kinds(y_test), dict(C=10, gamma=0.03))
        case "shirt20k":
            all_ten = load("fashion20k")
            y, y_test = (np.where(y == 6, 1, -1) for y in (all_ten.y, all_ten.y_test))
            return replace(all_ten, y=y, y_test=y_test)
        case "shirt20k-rotated":  # the same distances, and no value that few bits could hold
            shirt = load("shirt20k")
            turn = np.linalg.qr(np.random.default_rng(0).normal(size=(784, 784)))[0]
            return replace(shirt, X=shirt.X @ turn, X_test=shirt.X_test @ turn)
        case "sharp60k":
            return replace(load("flights").first(60_000), params=dict(C=10, gamma=0.2))
        case "shifted150k":
            return shifted([(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0)], 150_000)
        case "shifted150k-nu":  # about the nu of shifted150k's optimum
            return replace(load("shifted150k"), params=dict(nu=0.125, gamma=0.05))
        case "shifted150k-svr":  # the labels as targets
            return replace(load("shifted150k"), params=dict(C=3, gamma=0.05, epsilon=0.6))
        case "shifted1m":
            return shifted(list(product(range(-2, 3), repeat=2)), 1_000_000)
        case "noise50k":
            return noise(50_000)
        case "noise150k":
            return noise(150_000)
        case "noise12k":
            X, y = np.tile(noise(12_000).X, 8), noise(12_000).y
            return Problem(X, y, X[:2000], y[:2000], dict(C=10, gamma=1 / 240))
        case "noise12k-nu":
            return replace(load("noise12k"), params=dict(nu=0.3, gamma=1 / 240))
        case "mixed120k" | "mixed120k-C100" | "mixed120k-counts" | "mixed120k-hashed":
            X, y = mixed(120_000, counts="counts" in name)
            X = hashed(X) if "hashed" in name else X
            found = linear(X, np.where(y > 10, 1, -1), 100 if "C100" in name else 1)
            return (
                replace(found, params=found.params | {"max_time": 90})
                if "counts" in name
                else found
            )
        case "mixed120k-rare":  # a fifth of one class: 1% of the rows
            X, y = mixed(120_000)
            return linear(X, np.where((y == 11) & (np.arange(len(y)) % 5 == 0), 1, -1))
        case "long2m":
            return linear(*long_rows(2_000_000))
        case "embeddings200k":
            return linear(*embeddings(200_000))
        case "classes90x8" | "classes100x20" | "classes100x200" | "classes200x12":
            return small_classes(*map(int, name.removeprefix("classes").split("x")))
    raise KeyError(name)
