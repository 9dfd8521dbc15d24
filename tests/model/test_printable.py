import pytest

from atune.model.printable import as_written, printable, readable

WRITING = [
    "\u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645",
    "\U0001f469\u200d\U0001f4bb \u2764\ufe0f\u200d\U0001f525 \U0001fae8",
    "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
    "10\xa0km\u3000",
]


@pytest.mark.parametrize("text", WRITING)
def test_ordinary_writing_is_shown_as_it_is(text):
    assert printable(text) == readable(text) == text
    assert as_written(repr([text])) == f"['{text}']"


@pytest.mark.parametrize(
    "harm",
    ["\x1b", "\x9b", "\r", "\b", "\u202e", "\u2067", "\u2069", "\u200d", "\ud800", "\U000e0067"],
)
def test_what_moves_reorders_or_hides_text_is_spelled_out(harm):
    spelled = f"a{harm.encode('unicode_escape').decode()}b"
    assert printable(f"a{harm}b") == readable(f"a{harm}b") == spelled
    assert as_written(repr(f"a{harm}b")) == f"'{spelled}'"


def test_only_a_page_keeps_line_breaks_and_a_backslash_stays_one():
    assert (printable("a\nb"), readable("a\r\nb")) == ("a\\nb", "a\r\nb")
    assert as_written(repr("a\nb\\n\\u200c"), line_breaks=True) == "'a\nb\\\\n\\\\u200c'"
