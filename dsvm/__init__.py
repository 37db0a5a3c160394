"""Exact support vector machines for data that does not fit in memory."""

__version__ = "0.1.0"
