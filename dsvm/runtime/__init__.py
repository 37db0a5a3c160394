"""The machinery of a fit: the executor, shards, placement, the memory plan, the operator."""
