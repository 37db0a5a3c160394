import os

import pytest

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(scope="session")
def client():
    """Two one-thread worker processes on loopback. It is not the default client."""
    from tests.clusters import start

    with start(workers=2) as client:
        yield client
