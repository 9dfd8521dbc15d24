"""A file cut at any byte reads as its last whole commit, and can be appended to."""

import random

import pytest

import atune
from atune.journal.header import complete_header, read_header
from atune.journal.lines import encode_commit
from atune.journal.scanner import Scanner
from tests.journal.reading import commit_ends, golden, scan, shown
from tools.goldens.stage import Stage

WHOLE = golden("recovery/whole")
HEADER_END = WHOLE.index(b"\n")
FUTURE = [{"op": "note", "skippable": True, "text": "é  😀", "a": {"b": 1, "hash": "0" * 32}}] * 2


def appended(content):
    """`content` with a commit of two lines, and the seq of the head before and after."""
    scanner = scan(content).scanner
    mending, seq, previous = scanner.mend(time=0)
    added = mending + b"\n".join([*encode_commit(FUTURE, seq, previous), b""])
    return content + added, scanner.head.seq, seq + len(FUTURE)


@pytest.mark.slow
@pytest.mark.parametrize("padding", [b"", b"\0" * 7], ids=["bare", "padded"])
def test_a_cut_at_any_byte_leaves_the_last_whole_commit(padding):
    content = appended(WHOLE)[0]
    ends = commit_ends(content)
    states = {end: shown(scan(content[:end]).state) for end in ends}
    for cut in range(HEADER_END, len(content) + 1):
        end = max(end for end in ends if end <= cut)
        torn = content[:cut] + padding
        state, scanner = scan(torn)
        assert (state.seq, shown(state)) == (ends[end], states[end]), cut
        assert (scanner.void is None) == (cut <= end + 1 and not padding), cut
        mended, _, seq = appended(torn)
        state, scanner = scan(mended)
        assert (state.seq, scanner.void, shown(state)) == (seq, None, states[end]), cut


@pytest.mark.slow
@pytest.mark.parametrize("padding", [b"", b"\0"], ids=["bare", "padded"])
@pytest.mark.parametrize("name", ["torn-line", "torn-commit", "nul-padding.no-newline"])
def test_a_cut_at_any_byte_of_a_seal_is_sealed_in_turn(name, padding):
    torn = golden(f"recovery/{name}")
    mended, before, after = appended(torn)
    seal_end = mended.index(b"\n", mended.index(b'"op":"seal"'))
    for cut in range(len(torn), len(mended)):
        again, head, seq = appended(mended[:cut] + padding)
        due = before if cut < seal_end else before + 1 if cut < len(mended) - 1 else after
        state, scanner = scan(again)
        assert (head, state.seq, scanner.void) == (due, seq, None), cut


@pytest.mark.parametrize("seed", range(20))
def test_crash_after_crash_loses_no_whole_commit_and_changes_no_byte(seed):
    rng, content, kept = random.Random(seed), WHOLE, {}
    for turn in range(12):
        stage = Stage(content)
        stage.study().set_user_attr(f"key {turn}", "é  😀")
        written = bytes(stage.content)
        assert written.startswith(content)
        cut = rng.choice([rng.randint(len(content), len(written)), len(written) - rng.randrange(3)])
        if cut >= len(written) - 1:
            kept[f"key {turn}"] = "é  😀"
        content = written[:cut] + bytes(rng.choice([0, 0, 1, 50]))
        for copy in (content, content.replace(b"\n", b"\r\n")):
            state = scan(copy, rng.choice([1, 97, 2**20]), merge=rng.random() < 0.5).state
            assert state.studies[0].user_attrs == kept


@pytest.mark.parametrize("padding", [b"", b"\0" * 300], ids=["bare", "padded"])
def test_a_cut_inside_the_header_is_named(padding):
    for cut in range(1, HEADER_END):
        with pytest.raises(atune.NotAJournal, match="ends inside its first line"):
            read_header(WHOLE[:cut] + padding)


def test_a_cut_header_is_completed_to_a_sound_one_or_not_at_all():
    for cut in range(HEADER_END):
        whole = complete_header(WHOLE[:cut], "f" * 32, "soft")
        assert whole.startswith(WHOLE[:cut]) and read_header(whole)[1].seq == 1
        assert complete_header(WHOLE[:cut] + b"\0", "f" * 32, "soft") is None


@pytest.mark.parametrize("cut", [0, 1, 90, HEADER_END - 1, HEADER_END, 400, len(WHOLE) - 60])
def test_a_study_goes_on_in_a_real_file_that_was_cut(tmp_path, cut):
    path = tmp_path / "journal.jsonl"
    path.write_bytes(WHOLE[:cut])
    study = atune.create_study(storage=path)
    told = study.tell(study.ask(), 0.125)
    result = atune.replay(path)
    assert result.study().best_trial == told and result.torn is None
    assert path.read_bytes().startswith(WHOLE[:cut])


@pytest.mark.parametrize("seed", range(10))
def test_scanning_in_runs_gives_the_same_lines_as_scanning_one_by_one(seed):
    rng, content = random.Random(seed), WHOLE
    for _ in range(4):
        stage = Stage(content + rng.choice([b"", b"\0\0", b"\r\n\n"]))
        stage.study().optimize(lambda trial: 0.0, n_trials=rng.randrange(2, 90))
        content = bytes(stage.content[: -rng.randrange(1, 300)])
    head, size, seen = read_header(content)[1], rng.choice([500, 70_000, 2**20]), []
    for merge in (False, True):
        scanner = Scanner(head)
        chunks = [content[at : at + size] for at in range(head.offset, len(content), size)]
        lines = [line for commit in scanner.commits(chunks, merge) for line in commit.lines]
        seen.append((lines, scanner.head, scanner.end, scanner.last_line, scanner.mend(0)))
    assert seen[0] == seen[1]


def test_a_live_handle_seals_what_another_tore():
    stage = Stage(WHOLE)
    study = stage.study()
    for turn, junk in enumerate([b'{"seq":10,"op":"he', b"\0\0\0", b"{ "]):
        stage.content += junk
        study.set_user_attr("turn", turn)
        state, scanner = scan(bytes(stage.content))
        assert (state.studies[0].user_attrs, scanner.void) == ({"turn": turn}, None)
