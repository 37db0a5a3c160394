import gc
import os
import signal

import pytest

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before onnxruntime is imported


def pytest_collection_finish():
    """Else each full collection of garbage goes through all the libraries that are loaded."""
    gc.freeze()


@pytest.fixture(scope="session")
def client():
    """Two one-thread worker processes on loopback. It is not the default client."""
    from tests.clusters import start

    with start(workers=2) as client:
        yield client


@pytest.fixture(autouse=True, scope="session")
def _interrupts_arrive():
    """A shell's background job inherits an ignored SIGINT, and would pass that to its children."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def many_rounds():
    """Else a few thousand rows make one sub-problem, and their fit ends in one round."""
    from tests.runtime.scripted import planned

    with planned(first_rows=2000):
        yield
