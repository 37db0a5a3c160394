"""A precomputed kernel, and very many small classes, beside scikit-learn.

DSVM_DATA=... python -m tests.benchmarks.special
"""

from functools import partial
from statistics import median

import numpy as np
from sklearn import svm
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import normalize

import dsvm
from tests import problems
from tests.benchmarks.speed import repeated
from tests.benchmarks.watch import hardware, header, row


def cases():
    few, options = problems.load("ijcnn1").first(20_000), {"kernel": "precomputed", "C": 8}
    data = rbf_kernel(few.X, gamma=2), few.y
    yield "Precomputed: 20,000 rows of ijcnn1", data, dsvm.SVC(**options), svm.SVC(**options)
    data = normalize(problems.load("news20").X[:1800]), np.arange(1800) % 300
    yield "Linear: 300 classes of 6 articles", data, dsvm.SVC(kernel="linear"), svm.LinearSVC()


def main():
    print(hardware())
    header("Case", "dsvm, s", "scikit-learn, s")
    for name, data, *models in cases():
        times = (repeated(partial(it.fit(*data).fit, *data), 10)[0] for it in models)
        row(name, *(f"{median(it):.2f}" for it in times))


if __name__ == "__main__":
    main()
