"""Proves that no input within given bounds fails, or searches for one that does."""
