"""Arrays, frames, cubes, Dask collections and other programs' stores, as sources of rows."""
