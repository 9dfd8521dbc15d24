"""Users' text, made safe to show."""

import re

# What ordinary writing needs and `str.isprintable` refuses. None of it moves the cursor or
# reorders text. A joiner after an ASCII character joins nothing, and would only disguise a name.
_WRITING = (
    "(?<=[^\0-\x7f])[\u200c\u200d]"
    "|[\xa0\u2000-\u200a\u202f\u205f\u3000]"  # Spaces.
    "|\U0001f3f4[\U000e0061-\U000e007a]{4,6}\U000e007f"  # The flag of a region.
    "|[\U0001f300-\U0001faff]"  # Emoji, which may be newer than this Python.
)
_ON_A_LINE = re.compile(f"({_WRITING})|[^ -~]")
# A page isolates each text, so a mark of direction cannot reach its neighbours.
_ON_A_PAGE = re.compile(f"({_WRITING}|[\n\t\xad\u061c\u200b\u200e\u200f]|\r(?=\n))|[^ -~]")
_ESCAPE = re.compile(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8}|.)")
_SPELLED_JOINER = re.compile(r"(?<=[^\0-\x7f])\\u(200[cd])")


def printable(text: str) -> str:
    """`text` on one line, with terminal escapes and other control characters spelled out."""
    return text if text.isprintable() else _ON_A_LINE.sub(_spelled, text)


def readable(text: str) -> str:
    """As `printable`, for a page: line breaks, tabs and marks of direction stay too."""
    return text if text.isprintable() else _ON_A_PAGE.sub(_spelled, text)


def as_written(reprs: str, line_breaks: bool = False) -> str:
    """Text made by `repr`, with the joiners and spaces that it escapes put back."""
    if "\\" not in reprs:
        return reprs

    def restored(escape: re.Match[str]) -> str:
        is_wanted = escape[0][1] in "xuU" or (line_breaks and escape[0] == "\\n")
        return escape[0].encode().decode("unicode_escape") if is_wanted else escape[0]

    return (readable if line_breaks else printable)(_ESCAPE.sub(restored, reprs))


def rejoined(sentence: str) -> str:
    """With its joiners put back, for text of which only some parts were made by `repr`."""
    return _SPELLED_JOINER.sub(lambda found: chr(int(found[1], 16)), sentence)


def _spelled(found: re.Match[str]) -> str:
    is_kept = found[1] or found[0].isprintable()
    return found[0] if is_kept else found[0].encode("unicode_escape").decode()
