"""The smallest SVM: logical AND with a hard margin, and the multiplier of each row."""

import numpy as np

from dsvm import SVC

X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
t = np.array([-1, -1, -1, 1])

model = SVC(kernel="linear", C=np.inf, tol=1e-9).fit(X, t)

multipliers = np.zeros(len(X))
multipliers[model.support_] = np.abs(model.dual_coef_[0])
for row, target, multiplier in zip(X, t, multipliers, strict=True):
    print(f"x = {row}, t = {target:+d}, lambda = {multiplier:.3f}")
print(
    f"w = {model.coef_[0].round(3)}, w0 = {model.intercept_[0]:.3f}, margin = {model.margin_:.3f}"
)
