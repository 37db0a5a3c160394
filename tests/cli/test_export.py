from pathlib import Path

import joblib

from dsvm import load
from tests.cli.tables import SHOP, points, shop


def test_the_name_chooses_the_format(dsvm, here):
    dsvm.train("shop.csv", "m.zarr", *SHOP)
    assert dsvm.json("export", "m.zarr", "m.joblib")["format"] == "sklearn"
    assert (joblib.load("m.joblib").predict(shop()) == load("m.zarr").predict(shop())).all()
    assert "export to scikit-learn" in dsvm.refusal("export", "m.zarr", "m.model")


def test_scaling_goes_to_a_range_file_and_the_command_says_so(dsvm, here):
    points().to_csv("points.csv", index=False)
    dsvm.train("points.csv", "m.zarr", "--target", "y", "--scale", "minmax")
    status, _, err = dsvm("export", "m.zarr", "m.pkl", "--format", "libsvm")
    assert (status, "svm-scale -r" in err) == (0, True)
    assert Path("m.pkl").read_text().startswith("svm_type c_svc")
    assert Path("m.pkl.range").read_text().startswith("x\n0 1\n")
