"""The coordinator's side of a fit: the job, where chunks lie, the operator and the journal."""
