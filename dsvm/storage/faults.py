"""The storage errors that a caller can do something about."""

from dsvm.errors import StorageError


class Damaged(StorageError):
    """What was read is not what was written. The storage itself answers."""


class Contested(StorageError):
    """Another writer has the path."""
