"""HTML as a tree. Every string is text, so nothing from a user's program can become markup."""

import re
from collections.abc import Iterable
from xml.etree.ElementTree import Element, tostring

from nanpass.terminal import one_line

Content = Element | str | None | Iterable["Content"]
_LONGEST_TEXT = 2000


def tag(name: str, /, *content: Content, **attributes: object) -> Element:
    """`tag("p.hint", …)` is `<p class="hint">`. An attribute that is None is left out."""
    name, *classes = name.split(".")
    given = {key.replace("_", "-"): str(value) for key, value in attributes.items() if value is not None}
    element = Element(name, {"class": " ".join(classes)} | given if classes else given)
    _append(element, content)
    return element


def _append(element: Element, content: Content) -> None:
    if isinstance(content, Element):
        element.append(content)
    elif isinstance(content, str) and len(element):
        element[-1].tail = (element[-1].tail or "") + _readable(content)
    elif isinstance(content, str):
        element.text = (element.text or "") + _readable(content)
    else:
        for part in content or ():
            _append(element, part)


def _readable(text: str) -> str:
    text = one_line(text)
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…"


def prose(text: str) -> list[Content]:
    """One of nanpass's sentences, in which a name stands between backticks."""
    parts = re.split(r"`([^`]+)`", text)
    return [tag("code", part) if position % 2 else part for position, part in enumerate(parts)]


def folded(title: Content, *content: Content) -> Element:
    return tag("details.fold", tag("summary", title), content)


def to_markup(element: Element) -> str:
    return tostring(element, encoding="unicode", method="html")


def size_in_bytes(element: Element) -> int:
    return len(to_markup(element).encode())
