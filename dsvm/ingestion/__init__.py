"""From raw files and frames to a data store. `dsvm.ingest` is the function in `job.py`."""
