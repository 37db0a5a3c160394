"""The optimiser: problems, rounds, working sets, shards and the memory plan."""
