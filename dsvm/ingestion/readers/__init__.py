"""From the files and frames that people have to chunks.

`pieces` cuts the data into pieces, which yield batches of raw rows (`delimited`, `typed`,
`libsvm`). A coder (`coding`, `libsvm`) turns each batch into a chunk. `plan` makes the coder for
a new store from a sample, and `like` makes the one that follows a model's schema. `dsvm.columns`
reads the cells.
"""
