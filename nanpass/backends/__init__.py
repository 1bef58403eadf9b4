"""Runs checked programs on XLA and IREE."""
