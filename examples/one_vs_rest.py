"""One-vs-rest leaves regions that several classes claim, or none. The largest value decides."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch
from sklearn.datasets import make_blobs

from dsvm import SVC

X, y = make_blobs(150, centers=[(-3, -2), (3, -2), (0, 3)], cluster_std=0.7, random_state=0)
model = SVC(kernel="linear", C=10).fit(X, y)

across, up = np.meshgrid(np.linspace(-8, 8, 400), np.linspace(-8, 7, 400))
grid = np.c_[across.flat, up.flat]
claimants, predicted = model.claims(grid).sum(axis=1), model.predict(grid)
regions = {
    "Claims": np.select([claimants == 0, claimants > 1], [3, 4], predicted),
    "Prediction": predicted,
}

shades = ["#cfe2f3", "#fde3c8", "#d3ecd0", "white", "0.6"]
figure, panels = plt.subplots(1, 2, figsize=(10, 4.8), layout="constrained")
for panel, (title, region) in zip(panels, regions.items(), strict=True):
    colours = ListedColormap(shades)
    panel.pcolormesh(across, up, region.reshape(across.shape), cmap=colours, vmin=0, vmax=4)
    panel.scatter(*X.T, c=[f"C{label}" for label in y], s=14)
    panel.set(title=title, aspect="equal")
keys = [Patch(facecolor=shade, edgecolor="k") for shade in shades[3:]]
panels[0].legend(keys, ["no class", "several classes"], loc="upper left")
figure.savefig("one_vs_rest.png")
print(f"No class claims {np.mean(claimants == 0):.1%}, several claim {np.mean(claimants > 1):.1%}.")
