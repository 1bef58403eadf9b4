"""Puts the ops of each compiled graph in the place of its one recorded call."""
