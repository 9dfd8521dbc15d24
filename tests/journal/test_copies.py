"""Ordinary copies read the same, and other copies get a message that names the cause."""

import bz2
import codecs
import gzip
import json
import subprocess
import sys

import pytest

import atune
from tests.journal.reading import golden, shown
from tools.goldens.files import GOLDEN

PLAIN_COPIES = {
    "crlf": lambda content: content.replace(b"\n", b"\r\n"),
    "crlf, no last LF": lambda content: content.replace(b"\n", b"\r\n").removesuffix(b"\n"),
    "bom": lambda content: codecs.BOM_UTF8 + content,
    "blank lines": lambda content: b"\n" + content.replace(b"\n", b"\n \n\n"),
    "trailing spaces": lambda content: content.replace(b"\n", b" \t\n"),
    "no last newline": lambda content: content.removesuffix(b"\n"),
    "one more newline": lambda content: content + b"\n",
}
ORIGINALS = ["studies/values", "recovery/sealed.twice", "recovery/torn-line"]


def seen(path):
    result = atune.replay(path)
    return result.head, shown(result.state), bool(result.torn)


def each_line(**style):
    return lambda text: "".join(
        json.dumps(json.loads(line), **style) + "\n" for line in text.split("\n")[:-1]
    ).encode()


@pytest.mark.parametrize("name", ORIGINALS)
@pytest.mark.parametrize("copy", PLAIN_COPIES)
def test_a_plain_copy_reads_the_same_and_can_be_appended_to(tmp_path, name, copy):
    path = tmp_path / "copy.jsonl"
    path.write_bytes(content := PLAIN_COPIES[copy](golden(name)))
    assert seen(path) == seen(GOLDEN / f"{name}.jsonl")
    study = atune.load_study(storage=path)
    study.set_user_attr("first", 1)
    study.set_user_attr("second", 2)
    result = atune.replay(path)
    assert result.study().user_attrs.items() >= {"first": 1, "second": 2}.items()
    assert result.torn is None and path.read_bytes().startswith(content)


@pytest.mark.parametrize("name", ORIGINALS)
def test_a_gzip_copy_reads_the_same_and_is_not_written_to(tmp_path, name):
    path = tmp_path / "copy"
    path.write_bytes(packed := gzip.compress(golden(name)))
    assert seen(path) == seen(GOLDEN / f"{name}.jsonl")
    with pytest.raises(atune.NotAJournal, match="gzip"):
        atune.create_study(storage=path)
    assert path.read_bytes() == packed


@pytest.mark.parametrize(("argument", "pack"), [("-", gzip.compress), ("/dev/stdin", bytes)])
def test_a_pipe_reads_the_same(argument, pack):
    command = [sys.executable, "-m", "atune", "replay", argument, "--json"]
    done = subprocess.run(command, input=pack(golden("studies/values")), capture_output=True)
    expected = json.loads((GOLDEN / "studies/values.replay.json").read_text())
    assert (done.returncode, json.loads(done.stdout)) == (0, expected["stdout"])


def test_a_read_only_folder_reads_the_same_and_is_not_touched(tmp_path):
    path = tmp_path / "copy.jsonl"
    path.write_bytes(golden("recovery/torn-line"))
    path.chmod(0o444)
    tmp_path.chmod(0o555)
    try:
        # Modes do not stop root, but even a file that came and went would change these times.
        before = [place.stat().st_mtime_ns for place in (tmp_path, path)]
        assert seen(path) == seen(GOLDEN / "recovery/torn-line.jsonl")
        assert [place.stat().st_mtime_ns for place in (tmp_path, path)] == before
    finally:
        tmp_path.chmod(0o755)


REWRITES = {
    "json.dumps": (each_line(), "re-serialised"),
    "sorted keys": (each_line(sort_keys=True), "re-serialised"),
    "jq -cS": (each_line(sort_keys=True, separators=(",", ":")), "re-serialised"),
    "jq .": (each_line(indent=2), "re-serialised"),
    "sorted and indented": (each_line(indent=8, sort_keys=True), "re-serialised"),
    "escaped": (each_line(separators=(",", ":")), "re-serialised"),
    "jq -c": (lambda text: text.replace(".0,", ",").encode(), "re-serialised"),
    "jq -s": (lambda text: ("[" + text.strip().replace("\n", ",") + "]").encode(), "re-serialised"),
    "utf-16": (lambda text: text.encode("utf-16"), "UTF-16"),
    "utf-16-le": (lambda text: text.encode("utf-16-le"), "UTF-16"),
    "utf-16-be": (lambda text: text.encode("utf-16-be"), "UTF-16"),
    "cr": (lambda text: text.replace("\n", "\r").encode(), "CR alone"),
    "titled": (lambda text: f"# my study\n{text}".encode(), "before the header"),
    "bzip2": (lambda text: bz2.compress(text.encode()), "compressed"),
    "version": (lambda text: text.replace('"reader":1', '"reader":9').encode(), "newer format"),
}


@pytest.mark.parametrize("how", REWRITES)
def test_a_rewritten_file_is_refused_with_the_cause_and_left_alone(tmp_path, how):
    rewrite, cause = REWRITES[how]
    path = tmp_path / "copy.jsonl"
    path.write_bytes(content := rewrite(golden("recovery/whole").decode()))
    for use in (atune.replay, lambda path: atune.create_study(storage=path)):
        with pytest.raises(atune.StorageError) as refusal:
            use(path)
        assert cause in str(refusal.value).replace(str(path), "")
    assert path.read_bytes() == content
