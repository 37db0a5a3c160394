"""The scikit-learn classes, and the training that turns their arguments into problems."""
