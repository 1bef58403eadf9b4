"""The parts of `nanpass-widen`."""
