"""Discardable attributes in which an exporter states what a finding should say of an op."""

SCOPE = "nanpass.scope"
"""The layer."""
BACKWARD = "nanpass.backward"
"""A unit attribute: the op belongs to the backward pass."""
NAME = "nanpass.op"
"""The name under which the op is reported."""
WITHIN = "nanpass.within"
"""The framework's op that this one is a part of."""
SITE = "nanpass.site"
"""A number. Ops that share it are runs of one op, in a loop that the exporter has unrolled.

Arguments that share it are one origin.
"""
MESSAGE = "nanpass.message"
"""Why the op gives a bad element, if it computes none itself. `{value}` stands for NaN or an inf."""
HINT = "nanpass.hint"
RANK = "nanpass.rank"
"""On a function: which of several processes ran it."""
