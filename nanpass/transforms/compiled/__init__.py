"""Plans and inserts the few checks that a compiled program needs for no bad run to look clean."""
