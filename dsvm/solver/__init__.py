"""The mathematics of a fit. `rounds.py` has the algorithm; `operator.py`, all that it asks for."""
