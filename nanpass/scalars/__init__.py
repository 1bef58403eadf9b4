"""Element types, typed scalars, conversions and the scan. NumPy only."""
