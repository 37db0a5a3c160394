"""What the columns of a table are: their names and kinds, their cells, and their preparation."""
