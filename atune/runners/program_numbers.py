"""Numbers as training scripts print them. What could mean two things is a `ValueError`."""

import re

from atune.journal.trial_rules import MAX_STEP

NUMBER = r"[-+]?(?:(?:\d++\.?+\d*+|\.\d++)(?:e[-+]?\d++)?|inf(?:inity)?|nan)"
_VALUE = re.compile(
    rf"""
    (?:[a-z_][\w.]*+\(|['"])?+  # As in tensor(0.31) and np.float32(0.31).
    (?P<list>[(\[]++)?+
    (?P<number>{NUMBER})
    %?(?(list)[)\]])[)\]}}'"]*+  # A list must end after its first number.
    (?:[.:]|[,;|](?!\s*[-+.\d]).*)?  # The next field may follow, but no more digits.
    """,
    re.IGNORECASE | re.VERBOSE,
)
_STEP = re.compile(r"""[(\['"]?(\d{1,16})(?:\.0*)?(?:/\d+)?[)\]}'"]*+[,:;|]?""")


def read_value(text: str) -> float:
    """The number without the punctuation around it. 93% is 93."""
    if found := _VALUE.fullmatch(text.strip()):
        return float(found["number"])
    if re.search(r"\d,\d", text):
        raise ValueError("has a comma that may mark decimals, thousands or a second number")
    raise ValueError("is not one plain number")


def read_step(text: str) -> int:
    """3, also in `3:`, `'3'}`, `3.0` and `3/10`."""
    found = _STEP.fullmatch(text.strip())
    if not found or int(found[1]) > MAX_STEP:
        raise ValueError("is not a whole number from 0 to 2**53")
    return int(found[1])
