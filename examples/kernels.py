"""Polynomial and RBF kernels bend the boundary. Support vectors are ringed."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_moons

from dsvm import SVC

X, y = make_moons(200, noise=0.15, random_state=0)
across, up = np.meshgrid(np.linspace(-1.6, 2.6, 200), np.linspace(-1.2, 1.7, 200))
models = {
    "Polynomial, degree 3": SVC(kernel="poly", degree=3, gamma=1, coef0=1, C=10),
    "RBF, sigma 0.5": SVC(kernel="rbf", sigma=0.5, C=10),
}

figure, panels = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for panel, (name, model) in zip(panels, models.items(), strict=True):
    model.fit(X, y)
    values = model.decision_function(np.c_[across.flat, up.flat]).reshape(across.shape)
    panel.contourf(across, up, values, [-np.inf, 0, np.inf], colors=["#e3ebfa", "#fae6e3"])
    panel.contour(across, up, values, [-1, 0, 1], colors="k", linewidths=[0.5, 1.5, 0.5])
    panel.scatter(*X.T, c=y, cmap="coolwarm", s=14)
    panel.scatter(*model.support_vectors_.T, s=80, facecolors="none", edgecolors="k")
    panel.set(title=name, aspect="equal")
    print(f"{name}: accuracy {model.score(X, y):.3f}")
figure.savefig("kernels.png")
