"""What an op means, whichever dialect spells it: its role, and the function that it computes."""
