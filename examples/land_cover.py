"""A map of crops from a hyperspectral cube and a layer that labels some of its pixels.

The scene is Indian Pines (Baumgardner, Biehl and Landgrebe, 2015, doi:10.4231/R7RX991C, CC BY 3.0),
which tensorly ships: pip install "dsvm[examples]".
"""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from tensorly.datasets import load_indian_pines

from dsvm import SVC

scene = load_indian_pines()
classes, wavelengths = scene.ticks
cube = xr.DataArray(scene.tensor, {"band": wavelengths}, ("y", "x", "band")).chunk(y=50)
cube = cube.where(cube.x + cube.y < 270)  # as if the swath had missed a corner
truth = xr.DataArray(classes, dims=("y", "x")).where(classes > 0)

# Near pixels are alike, so this score is higher than one on another scene would be.
surveyed = np.random.default_rng(0).random(truth.shape) < 0.25
model = SVC(C=100, scale="standard").fit(cube, truth.where(surveyed))
print(f"{model.shape_fit_[0]} labelled pixels of {truth.size}, {model.n_features_in_} bands")
print(f"accuracy {model.score(cube, truth.where(~surveyed)):.3f} on the other labelled pixels")

cover = model.predict(cube)  # lazy, until it is drawn

figure, panels = plt.subplots(1, 2, figsize=(9, 4.5), layout="constrained")
for panel, title, layer in zip(panels, ["labels", "prediction"], [truth, cover], strict=True):
    layer.plot.imshow(ax=panel, cmap="tab20", vmin=1, vmax=20, origin="upper", add_colorbar=False)
    panel.set_title(title)
figure.savefig("land_cover.png")
