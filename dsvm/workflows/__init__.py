"""Jobs made of several steps: ingest, tune, evaluate, report, export."""
