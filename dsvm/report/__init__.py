"""What a model says of data: predictions, metrics, evaluation and the HTML report."""
