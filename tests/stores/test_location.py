import errno
import gc
import threading
import traceback

import pytest

from dsvm.errors import StorageError
from dsvm.estimators.credentials import bare_url
from dsvm.stores.location import Location
from dsvm.stores.overwriting import resolved


def test_credentials_in_a_url_or_in_options_reach_no_message():
    user, password, signature, token = (f"hidden{number}" for number in range(4))
    url = f"memory://{user}:{password}@host/data?signature={signature}"
    place = Location(url, {"client_kwargs": {"token": token}}) / "X"

    def refuse():
        raise PermissionError(f"{place.url} refused {token} and {password}")

    with pytest.raises(StorageError, match="Cannot read memory://host/data/X") as caught:
        place.attempt("read", refuse)
    assert "hidden" not in "".join(traceback.format_exception(caught.value)) + repr(place)


def test_a_passing_fault_of_a_network_disk_is_retried(tmp_path):
    faults = [OSError(errno.ESTALE, "stale"), OSError(errno.EIO, "input/output")]

    def read():
        if faults:
            raise faults.pop()
        return "content"

    assert Location(tmp_path).attempt("read", read) == "content"


def test_reading_leaves_no_thread_local_to_the_collector(tmp_path):
    """Freeing one inside Dask's profiler deadlocks Python 3.11.7."""

    def count():
        return sum(type(it) is threading.local for it in gc.get_objects())

    location = Location(tmp_path / "file")
    location.write(b"rows")
    gc.disable()
    try:
        before = count()
        assert [location.read() for _ in range(20)] == [b"rows"] * 20
        assert count() <= before
    finally:
        gc.enable()


def test_an_azure_container_is_no_password():
    url = "abfss://models@acct.dfs.core.windows.net/m.zarr"
    assert str(Location(url + "?sig=hidden")) == resolved(url) == bare_url(url) == url
    assert resolved(url.replace("models@", "data@")) != url
    assert "hidden" not in str(Location("abfss://me:hidden@acct/m.zarr"))
    assert "hidden" not in str(Location("https://hidden@host/m.zarr"))
