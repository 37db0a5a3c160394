"""Running on Dask: the executor, the plugins, local clusters and the dashboard."""
