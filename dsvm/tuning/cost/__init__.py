"""What a fit or a search will cost: `pilots` measures, `laws` extrapolates, `estimate` tells."""
