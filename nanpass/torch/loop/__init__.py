"""Checks a run step by step: what `checked` and `watch` share."""
