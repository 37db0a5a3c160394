"""A finished model as one self-contained HTML page."""
