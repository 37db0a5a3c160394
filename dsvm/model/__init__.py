"""A fitted model: its preparation and its decision values."""
