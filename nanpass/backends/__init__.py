"""Compiles a module with XLA or IREE, and runs it."""
