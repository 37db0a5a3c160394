"""A pytest plugin that puts dsvm's classes in the place of scikit-learn's."""

from dataclasses import dataclass

from sklearn import svm

import dsvm


@dataclass(kw_only=True, eq=False, repr=False)
class SVC(dsvm.SVC):
    multiclass: str = "ovo"


@dataclass(kw_only=True, eq=False, repr=False)
class NuSVC(dsvm.NuSVC):
    multiclass: str = "ovo"


for estimator in (SVC, NuSVC, dsvm.SVR, dsvm.NuSVR, dsvm.OneClassSVM):
    setattr(svm, estimator.__name__, estimator)
