"""The parts of `nanpass-insert-checks`."""
