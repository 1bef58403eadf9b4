"""Reads and builds xDSL IR by op name, whether or not xDSL knows the op."""
