"""Users' text, made safe to show."""


def printable(text: str) -> str:
    """`text` on one line, with terminal escapes and other control characters spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
