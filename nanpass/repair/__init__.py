"""`nanpass-run --fix`: finds a few ops whose widening removes a run's errors and warnings."""
