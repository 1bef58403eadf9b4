"""Writes down an eager run: its operator calls, their source lines, and what it leaves behind."""
