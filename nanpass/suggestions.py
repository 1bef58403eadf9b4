"""Suggests the name that a user meant."""

from collections.abc import Iterable


def did_you_mean(name: str, known: Iterable[str], *, quote: str = "") -> str:
    """The end of a message about an unknown name; empty if no known one is near."""
    from difflib import get_close_matches

    names = list(known)
    nearest = get_close_matches(name, names, 1) or [other for other in names if other.startswith(name)]
    return f"; did you mean {quote}{nearest[0]}{quote}?" if nearest else ""
