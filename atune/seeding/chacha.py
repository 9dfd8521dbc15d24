"""ChaCha8 (Bernstein, 2008), with a 64-bit block counter and a zero nonce.

All blocks of a call are computed at once in four big integers, one for each row of the state.
Every word has a 64-bit lane, whose upper half catches carries. That costs a few microseconds a
block even for ten blocks, where numpy's overhead would dominate, and it needs no import.
"""

import struct
from collections.abc import Sequence
from functools import lru_cache

BLOCK_WORDS = 8  # Of 64 bits.
_ROUNDS = 8
_LANE = 2**32 - 1
_CONSTANTS = struct.unpack("<4I", b"expand 32-byte k")


def blocks(keys: Sequence[bytes], counters: Sequence[int]) -> list[int]:
    """The 64-bit words of one block for each 32-byte key and its counter, block after block."""
    count = len(keys)
    mask, first_one, first_two, first_three, constants = _patterns(count)
    lanes = struct.Struct(f"<{4 * count}Q")
    narrow = struct.Struct(f"<{4 * count}I")

    def row(data: bytes) -> int:
        return int.from_bytes(lanes.pack(*narrow.unpack(data)), "little")

    start = (
        constants,
        row(b"".join([key[:16] for key in keys])),
        row(b"".join([key[16:] for key in keys])),
        row(b"".join([counter.to_bytes(16, "little") for counter in counters])),
    )
    a, b, c, d = start
    last_three, last_two, last_one = mask ^ first_one, mask ^ first_two, mask ^ first_three
    for turn in range(_ROUNDS):
        for d_turn, b_turn in ((16, 12), (8, 7)):
            a = (a + b) & mask
            d ^= a
            d = (d << d_turn | d >> 32 - d_turn) & mask
            c = (c + d) & mask
            b ^= c
            b = (b << b_turn | b >> 32 - b_turn) & mask
        # Line the diagonals up as columns, or put them back: b and d swap their shifts.
        c = (c >> 128) & first_two | (c << 128) & last_two
        if turn % 2:
            b, d = d, b
        b = (b >> 64) & first_three | (b << 192) & last_one
        d = (d >> 192) & first_one | (d << 64) & last_three
        if turn % 2:
            b, d = d, b

    words = [0] * (BLOCK_WORDS * count)
    for index, (mixed, initial) in enumerate(zip((a, b, c, d), start, strict=True)):
        total = (mixed + initial) & mask
        paired = lanes.unpack((total | total >> 32).to_bytes(lanes.size, "little"))
        words[2 * index :: BLOCK_WORDS] = paired[0::4]
        words[2 * index + 1 :: BLOCK_WORDS] = paired[2::4]
    return words


@lru_cache(maxsize=64)
def _patterns(count: int) -> tuple[int, ...]:
    """Rows that repeat for every block: masks for its first four, one, two and three lanes."""
    rows = [[_LANE] * kept + [0] * (4 - kept) for kept in (4, 1, 2, 3)] + [list(_CONSTANTS)]
    return tuple(int.from_bytes(struct.pack("<4Q", *row) * count, "little") for row in rows)
