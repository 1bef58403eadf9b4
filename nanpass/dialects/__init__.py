"""The `nanpass` dialect."""
