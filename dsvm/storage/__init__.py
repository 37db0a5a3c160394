"""All that knows Zarr and files: data sets, models, checkpoints, readers."""
