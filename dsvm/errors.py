"""The errors that dsvm raises on purpose. Each message names the cause and the way out."""


class DsvmError(Exception):
    """Base of every error that the command line prints without a traceback."""


class InputError(DsvmError, ValueError):
    """The data or an option cannot be used as given."""


class StorageError(DsvmError, OSError):
    """A store, model or checkpoint cannot be read or written."""


class Stopped(DsvmError):
    """The time limit came before there was a model."""


class ClusterError(DsvmError, RuntimeError):
    """The cluster cannot carry the job on."""


class Damaged(StorageError):
    """What was read is not what was written. The storage itself answers."""


class Changed(StorageError):
    """Rows were removed from a store while they were being read."""


class Contested(StorageError):
    """Another writer has the path."""


class Forbidden(StorageError):
    """The storage refuses this user."""
