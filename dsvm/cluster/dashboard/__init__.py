"""What runs on the scheduler: the /dsvm page, the metrics, and advice to adaptive scaling."""
