"""How a pass warns. Python's logging prints to stderr unless the application says otherwise."""

from nanpass.terminal import one_line


def warn(pass_name: str, message: str) -> None:
    import logging

    logging.getLogger("nanpass").warning("%s: warning: %s", pass_name, one_line(message))
