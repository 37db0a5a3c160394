"""A worker's side of a fit: what it holds, and the requests that it answers."""
