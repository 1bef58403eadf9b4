"""How a pass warns. Python's logging prints to stderr unless the application says otherwise."""


def warn(pass_name: str, message: str) -> None:
    import logging

    # A location is the user's text, and may hold control characters.
    text = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in message)
    logging.getLogger("nanpass").warning("%s: warning: %s", pass_name, text)
