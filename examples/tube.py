"""Regression ignores errors within epsilon. Rows on or outside that tube are support vectors."""

import matplotlib.pyplot as plt
import numpy as np

from dsvm import SVR

random = np.random.default_rng(0)
X = random.uniform(0, 7, (120, 1))
y = np.sin(X[:, 0]) + random.normal(0, 0.17, len(X))

model = SVR(C=10, epsilon=0.25, sigma=1.5).fit(X, y)

line = np.linspace(0, 7, 300)
curve = model.predict(line[:, None])
figure, panel = plt.subplots(figsize=(8, 4), layout="constrained")
panel.fill_between(line, curve - model.epsilon, curve + model.epsilon, color="0.9", label="tube")
panel.plot(line, curve, "k")
panel.scatter(X, y, s=14)
support = X[model.support_], y[model.support_]
panel.scatter(*support, s=80, facecolors="none", edgecolors="k", label="support vectors")
panel.legend()
figure.savefig("tube.png")
outside = np.sum(model.slack(X, y) > model.tol)
print(f"{len(model.support_)} support vectors, {outside} of them outside the tube")
