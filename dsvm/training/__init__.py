"""From data and parameters to a model: survey, problems, folds, calibration, compression."""
