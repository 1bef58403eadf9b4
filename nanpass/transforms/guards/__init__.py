"""The parts of `nanpass-guard-casts`."""
