"""The cross-validated search over C, gamma and epsilon. `search` tells it top to bottom."""
