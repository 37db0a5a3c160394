"""xarray cubes give what their pixels would as plain arrays."""

import numpy as np
import pytest
from dask.callbacks import Callback
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm

from dsvm import SVC, SVR, InputError, OneClassSVM

xr = pytest.importorskip("xarray")

BANDS = ["red", "green", "nir"]
TIGHT = {"gamma": 0.5, "tol": 1e-7}
random = np.random.default_rng(0)
ROWS = random.normal(size=(12 * 20, 3))
CLASSES = np.digitize(ROWS[:, 0] + ROWS[:, 2] / 2, [-0.5, 0.5]) + 1
CLASSES[random.random(len(ROWS)) < 0.4] = 0  # no label
CLASSES[:100] = 0
ROWS[[3, 150]], ROWS[160, 1] = np.nan, np.nan
KNOWN = ~np.isnan(ROWS).any(axis=1)
USED = KNOWN & (CLASSES > 0)
GRID = {"y": np.arange(12) * -30.0, "x": np.arange(20) * 30.0, "crs": 32633}
CUBE = xr.DataArray(ROWS.T.reshape(3, 12, 20), {"band": BANDS, **GRID}, ("band", "y", "x"))
LABELS = xr.DataArray(CLASSES.reshape(12, 20), GRID, ("y", "x"), attrs={"nodata": 0})


@pytest.fixture(scope="module")
def model():
    return SVC(**TIGHT, multiclass="ovo", probability=True).fit(CUBE, LABELS)


@pytest.mark.parametrize(
    "given",
    [
        (CUBE, LABELS),
        (CUBE.chunk(y=4, x=7, band=1), LABELS.T),
        (CUBE, LABELS.where(LABELS > 0).drop_attrs().chunk(x=9)),
        (CUBE.to_dataset("band").assign(cover=LABELS, projection=0).chunk(y=5), "cover"),
        (CUBE.fillna(-9999).assign_attrs(_FillValue=-9999), LABELS),
    ],
)
def test_a_cube_trains_on_its_labelled_pixels(given):
    model = SVC(**TIGHT, multiclass="ovo").fit(*given)
    theirs = svm.SVC(**TIGHT).fit(ROWS[USED], CLASSES[USED])
    assert_allclose(model.intercept_, theirs.intercept_, atol=1e-4)
    assert model.shape_fit_ == (USED.sum(), 3)
    assert [*model.feature_names_in_] == BANDS
    assert model.score(*given) == pytest.approx(theirs.score(ROWS[USED], CLASSES[USED]))


def test_a_prediction_is_lazy_has_the_coordinates_and_no_class_without_data(model, client):
    started = []
    with Callback(start=started.append):
        found = model.predict(CUBE.chunk(y=5, band=2))
    assert not started
    assert found.chunks == ((5, 5, 2), (20,))
    expected = np.full(len(ROWS), np.nan)
    expected[KNOWN] = model.predict(ROWS[KNOWN])
    expected = xr.DataArray(expected.reshape(12, 20), GRID, ("y", "x"))
    xr.testing.assert_equal(found.compute(scheduler=client), expected)
    xr.testing.assert_identical(model.predict(CUBE), expected)


def test_bands_are_matched_by_name(model):
    expected = model.predict(CUBE)
    others = CUBE.to_dataset("band").assign(cloud=LABELS * np.nan, note=LABELS.astype(str))
    more = others.drop_vars("note").to_dataarray("wavelength")[::-1].transpose("y", ...)
    xr.testing.assert_equal(model.predict(others[[*others][::-1]]), expected)
    xr.testing.assert_equal(model.predict(more.chunk(), feature_dim="wavelength"), expected)
    xr.testing.assert_equal(model.predict(CUBE.drop_vars("band")), expected)


def test_scores_gain_a_dimension(model):
    found = model.predict_proba(CUBE.expand_dims(time=2).chunk(x=8))
    assert found.dims == ("time", "y", "x", "class")
    assert found["class"].values.tolist() == [1, 2, 3]
    assert_allclose(found[1].values.reshape(-1, 3)[KNOWN], model.predict_proba(ROWS[KNOWN]))
    assert np.isnan(found[1].values.reshape(-1, 3)[~KNOWN]).all()
    paired = SVC(multiclass="ovo", decision_function_shape="ovo").fit(CUBE, LABELS)
    assert paired.decision_function(CUBE)["pair"].values.tolist() == ["1 vs 2", "1 vs 3", "2 vs 3"]


def test_a_model_that_fills_gaps_needs_only_one_band():
    text = LABELS.copy(data=np.array(["", "water", "crop", "town"])[LABELS]).drop_attrs()
    found = SVC(missing="median").fit(CUBE, text).predict(CUBE)
    assert np.flatnonzero(found.isnull()).tolist() == [3, 150]
    assert set(found.values[found.notnull().values]) == {"water", "crop", "town"}


def test_a_cube_without_room_for_gaps_keeps_the_type_of_the_classes(model):
    assert model.predict(CUBE.fillna(0).astype(np.int16)).dtype == CLASSES.dtype


@pytest.mark.parametrize("chunks", [None, 5])
def test_layers_of_several_targets_and_of_weights(chunks):
    red, nir = CUBE.sel(band="red", drop=True), CUBE.sel(band="nir", drop=True)
    targets = xr.Dataset({"height": red + nir, "age": (red * nir).where(LABELS > 0)})
    cube = CUBE.chunk(y=chunks) if chunks else CUBE
    model = SVR(**TIGHT, missing="drop").fit(cube, targets, LABELS + 1)
    found = model.predict(cube).sel(target="age").values.ravel()
    theirs = svm.SVR(**TIGHT).fit(ROWS[USED], (ROWS[:, 0] * ROWS[:, 2])[USED], CLASSES[USED] + 1)
    assert_allclose(found[KNOWN], theirs.predict(ROWS[KNOWN]), atol=1e-3)


def test_a_model_is_compressed_on_the_pixels_that_have_data(model):
    assert model.compress(CUBE, 10).compression_ == model.compress(ROWS[KNOWN], 10).compression_


def test_a_one_class_model_needs_no_layer():
    found = OneClassSVM().fit(CUBE).predict(CUBE).values.ravel()
    assert_array_equal(found[KNOWN], OneClassSVM().fit(ROWS[KNOWN]).predict(ROWS[KNOWN]))


def test_a_cube_that_does_not_fit_is_refused_at_once(model):
    for call, message in [
        (lambda: model.predict(CUBE[:2].chunk()), 'no column "nir"'),
        (lambda: model.predict(CUBE[:2].drop_vars("band").chunk()), "has 2 columns"),
        (lambda: model.predict(CUBE.rename(band="channel")), "feature_dim"),
        (lambda: model.predict(ROWS, feature_dim="band"), "xarray cube"),
        (lambda: SVC().fit(CUBE, LABELS.assign_coords(x=LABELS.x + 15)), "not on the cube's grid"),
        (lambda: SVC().fit(CUBE, CLASSES), "one value for each pixel"),
        (lambda: SVC().fit(CUBE.chunk(), LABELS * np.nan), "No pixel has both"),
        (lambda: SVC().fit(CUBE.to_dataset("band"), "cover"), 'has no "cover"'),
    ]:
        with pytest.raises(InputError, match=message):
            call()
