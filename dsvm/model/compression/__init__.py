"""A model of few vectors that imitates an exact one: a reduced set, fitted by least squares."""
