"""A small C buys a wide margin with many support vectors; a large C, a narrow one with few."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_blobs

from dsvm import SVC

X, y = make_blobs(80, centers=[(-1.6, -1.2), (1.6, 1.2)], random_state=1)
across, up = np.meshgrid(np.linspace(-5, 5, 200), np.linspace(-4, 4, 200))

figure, panels = plt.subplots(1, 2, figsize=(10, 4.4), layout="constrained")
for panel, C in zip(panels, (0.2, 1000), strict=True):
    model = SVC(kernel="linear", C=C).fit(X, y)
    values = model.decision_function(np.c_[across.flat, up.flat]).reshape(across.shape)
    panel.contourf(across, up, values, [-1, 1], colors="0.92")
    panel.contour(across, up, values, [-1, 0, 1], colors="k", linestyles=["--", "-", "--"])
    panel.scatter(*X.T, c=y, cmap="coolwarm", s=20)
    panel.scatter(*model.support_vectors_.T, s=110, facecolors="none", edgecolors="k")
    title = f"C = {C}: margin {model.margin_:.2f}, {len(model.support_)} support vectors"
    panel.set(title=title, aspect="equal")
    print(title)
figure.savefig("margin.png")
