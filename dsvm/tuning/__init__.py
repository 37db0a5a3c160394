"""The cross-validated search, which `search.py` tells top to bottom; and estimates of cost."""
