"""Lowers the ops of the dialect that compute."""
