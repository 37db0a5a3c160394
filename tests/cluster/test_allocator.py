import platform
import resource

import numpy as np
import pytest

from dsvm import SVC
from tests.clusters import until
from tests.estimators.helpers import blobs


def page_faults():
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    for _ in range(20):
        np.ones(400_000)
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the setting is glibc's")
def test_workers_reuse_freed_memory_during_a_fit_and_not_after_it(client):
    during = []
    SVC(client=client, callback=lambda _: during.append(client.run(page_faults))).fit(*blobs())
    assert min(during[0].values()) < 2000
    until(lambda: min(client.run(page_faults).values()) > 10_000)
