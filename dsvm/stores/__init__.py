"""dsvm's own data sets, models and checkpoints, and how anything is written whole."""
