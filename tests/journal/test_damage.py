"""Every change to a journal is found, and named with its line."""

import itertools

import pytest

import atune
from atune.journal.lines import SPACE, SUFFIX_BYTES
from tests.journal.reading import golden, scan, shown
from tools.goldens.files import GOLDEN
from tools.goldens.stage import Stage

WHOLE = golden("recovery/whole")
LINES = WHOLE.splitlines(keepends=True)
LAST = len(WHOLE) - len(LINES[-1])


def damage_in(content):
    """The case and line, on which the two ways of scanning must agree, or None."""
    found = []
    for merge in (False, True):
        try:
            scan(content, merge=merge)
            found.append(None)
        except atune.Damage as damage:
            found.append((damage.case, damage.line))
    assert found[0] == found[1]
    return found[0]


def with_byte(content, at, byte):
    return content[:at] + bytes([byte]) + content[at + 1 :]


def looks_like_a_crash(at, byte):
    """The exceptions that recovery.md lists."""
    brace = len(WHOLE) - 2
    return (
        (byte == 0 and at >= LAST - 1)
        or (byte == ord("\n") and brace - SUFFIX_BYTES < at)
        or (at == brace and (byte == ord("~") or byte in SPACE))
    )


@pytest.mark.slow
def test_every_flipped_bit_is_named_with_its_line():
    for at, bit in itertools.product(range(len(WHOLE)), range(8)):
        if not looks_like_a_crash(at, byte := WHOLE[at] ^ 1 << bit):
            found = damage_in(with_byte(WHOLE, at, byte))
            assert found and found[1] == WHOLE.count(b"\n", 0, at) + 1, (at, bit)


@pytest.mark.slow
@pytest.mark.parametrize("byte", b"\0\n ~")
def test_a_byte_that_becomes_one_with_a_meaning_is_named_or_shows_as_a_torn_tail(byte):
    for at in range(len(WHOLE) - 1):
        if WHOLE[at] != byte:
            changed = with_byte(WHOLE, at, byte)
            if found := damage_in(changed):
                # A newline in place of a line's first byte moves the rest to the next line.
                moved = byte == ord("\n") and WHOLE[at - 1] == byte
                assert found[1] == WHOLE.count(b"\n", 0, at) + 1 + moved, at
            else:
                assert looks_like_a_crash(at, byte) and scan(changed).scanner.void, at


def test_a_byte_lost_from_or_added_to_the_last_line_is_never_taken_for_a_crash():
    for at in range(LAST, len(WHOLE) - 1):
        edits = [WHOLE[:at] + bytes([byte]) + WHOLE[at:] for byte in b', 0"}']
        if at < len(WHOLE) - 2:  # Without its brace it is just what a cut leaves.
            edits.append(WHOLE[:at] + WHOLE[at + 1 :])
        for edited in edits:
            found = damage_in(edited)
            assert found and found[1] == len(LINES), edited[LAST:]


def test_a_flipped_byte_in_sealed_lines_or_their_seal_is_named():
    content = golden("recovery/sealed.twice")
    first, seal = content.index(b'{"seq":8,'), content.rindex(b'"op":"seal"')
    lines = range(content.count(b"\n", 0, first) + 1, content.count(b"\n", 0, seal) + 2)
    for at in range(first, content.index(b"\n", seal)):
        found = damage_in(with_byte(content, at, content[at] ^ 1))
        assert found and found[1] in lines, at


def test_every_dropped_line_but_the_last_is_named():
    for index in range(len(LINES) - 1):
        assert damage_in(b"".join(LINES[:index] + LINES[index + 1 :])) == ("wrong-seq", index + 1)


def test_every_swap_of_two_lines_is_named():
    for first, second in itertools.combinations(range(len(LINES)), 2):
        lines = list(LINES)
        lines[first], lines[second] = lines[second], lines[first]
        assert damage_in(b"".join(lines)) == ("wrong-seq", first + 1)


def test_every_repeat_of_a_line_is_named():
    for source, place in itertools.combinations(range(len(LINES) + 1), 2):
        content = b"".join([*LINES[:place], LINES[source], *LINES[place:]])
        assert damage_in(content) == ("wrong-seq", place + 1)


def test_every_dropped_or_repeated_line_around_a_seal_is_named():
    lines = golden("recovery/sealed.twice").splitlines(keepends=True)
    for index in range(len(lines) - 1):
        assert damage_in(b"".join(lines[:index] + lines[index + 1 :])), index
        assert damage_in(b"".join(lines[: index + 1] + lines[index:])), index


@pytest.mark.parametrize("name", ["wrong-hash.last-line", "wrong-seq.repeated", "broken-rule"])
def test_a_writer_never_seals_damage_away(name):
    stage = Stage(WHOLE[:LAST])
    study, damaged = stage.study(), golden(f"recovery/{name}")
    stage.content[:] = damaged
    for write in (lambda: study.set_user_attr("key", 1), stage.study):
        with pytest.raises(atune.Damage):
            write()
    assert stage.content == damaged


@pytest.mark.parametrize("name", ["newer-writer", "newer-format.record", "newer-format"])
def test_a_writer_leaves_a_newer_format_alone(name):
    stage = Stage(content := golden(f"recovery/{name}"))
    with pytest.raises(atune.NewerFormat, match="newer format"):
        stage.study().set_user_attr("key", 1)
    assert stage.content == content


def test_the_sound_part_holds_nothing_of_a_damaged_commit():
    result = atune.replay(GOLDEN / "recovery/wrong-hash.last-line.jsonl", partial=True)
    assert shown(result.state) == shown(scan(b"".join(LINES[:-2])).state)
