"""Turns text or bytecode into an xDSL module and back, without changing a bit."""
