"""Signatures, made by the real ssh-keygen with keys that these tests generate."""

import gzip
import json
import os
import pty
import subprocess
import sys

import pytest
from click.testing import CliRunner

import atune
from atune.audit import repair, sign, signing, ssh, verify
from atune.cli import main
from atune.storage.converting import convert
from tests.journal.reading import chained, golden, records_in
from tests.support import need_program
from tools.goldens.studies import SIGNER


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    need_program("ssh-keygen")
    for name in [name for name in os.environ if name.startswith(("SSH_", "GIT_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def signed(tmp_path):
    add_trials(path := tmp_path / "j.jsonl", 3.0, 2.0)
    sign(path, new_key(tmp_path / "ours"))
    return path


def new_key(path, allowed=True, passphrase=""):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", path], check=True)
    with open("signers", "a") as file:
        file.write(f"{path.name} {path.with_suffix('.pub').read_text()}" if allowed else "")
    return path


def add_trials(path, *values):
    study = atune.create_study("s", path, load_if_exists=True)
    for value in values:
        study.tell(study.ask(), value)


def call(*arguments):
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    return done.exit_code, done.output


def check(path, *more):
    return call("verify", path, "--signers", "signers", *more)


def rewrite(path, change):
    path.write_bytes(chained(change(records_in(path.read_bytes()))))


def test_verify_says_who_signed_and_that_nothing_was_added(signed):
    status, said = check(signed)
    last = len(signed.read_bytes().splitlines())
    assert status == 0 and f"signed by ours up to line {last - 1} " in said
    assert "nothing but signatures" in said and "NOT" not in said
    assert "1 signature not checked: add --signers" in call("verify", signed)[1]


def test_an_unsigned_tail_cannot_be_taken_for_signed(signed, tmp_path):
    (model := tmp_path / "model.pt").write_text("forged")
    atune.load_study("s", signed).optimize(lambda trial: trial.record_file(model) or 0.0, 3)
    status, said = check(signed)
    assert status == 0 and "NOT SIGNED" in said and "changes the best trial of study s" in said
    seq = int(said.split(" --at ")[1].split()[0])
    assert atune.replay(signed, seq).study().best_value == 2.0
    printed = CliRunner().invoke(main, ["verify", str(signed), "--signers", "signers", "--json"])
    assert (
        json.loads(printed.stdout)["unsigned"]["records"] == atune.replay(signed).head.seq - seq - 1
    )
    assert verify(signed, files=[model]).sound
    assert not verify(signed, files=[model], signers="signers").sound


def test_a_cut_file_fails_unless_it_ends_at_an_earlier_signature(signed, tmp_path):
    earlier = signed.read_bytes()
    add_trials(signed, 1.0)
    head = sign(signed, tmp_path / "ours")
    assert verify(signed, signers="signers").signed.signed_seq == head.seq
    signed.write_bytes(earlier)
    assert check(signed)[0] == 0 and check(signed, "--expect-head", head.hash)[0] == 1
    rewrite(signed, lambda records: records[:-1])
    assert check(signed)[0] == 1 and call("verify", signed)[0] == 0


@pytest.mark.parametrize("adjusts", [False, True])
def test_a_rewritten_and_rechained_file_fails(signed, adjusts):
    rewrite(signed, lambda rs: [r | {"values": [0.0]} if "values" in r else r for r in rs])
    if adjusts:
        rewrite(signed, lambda rs: [*rs[:-1], rs[-1] | {"signed_hash": rs[-2]["hash"]}])
    status, said = check(signed)
    assert status == 1 and "BAD: 1 signature" in said and "signed by" not in said


def test_another_key_is_named_and_vouches_for_nothing(signed, tmp_path):
    add_trials(signed, 1.0)
    sign(signed, new_key(tmp_path / "theirs", allowed=False))
    status, said = check(signed)
    assert status == 0 and "NOT an allowed signer: the key SHA256:" in said and "NOT SIGNED" in said
    (tmp_path / "signers").write_text(
        f'ours namespaces="git" {(tmp_path / "ours.pub").read_text()}'
    )
    assert check(signed)[0] == 1


@pytest.mark.parametrize(
    "change",
    [
        {"signature": "-f other\0"},
        {"signature": "A" * 100_000},
        {"signature": 7},
        {"signed_seq": -1},
        {"signed_seq": 2**63},
        {"signed_hash": "\x1b[2J"},
    ],
    ids=lambda change: f"{change!r:.30}",
)
def test_a_bad_signature_beside_a_good_one_fails_until_it_is_signed_over(signed, tmp_path, change):
    rewrite(signed, lambda records: [*records, records[-1] | change])
    status, said = check(signed)
    assert status == 1 and "signed by ours" in said and "BAD: 1 signature" in said
    sign(signed, tmp_path / "ours")
    status, said = check(signed)
    assert status == 0 and "BAD: 1 signature" in said


def test_only_so_many_signatures_are_checked(signed, monkeypatch):
    monkeypatch.setattr(signing, "MOST_CHECKED", 2)
    rewrite(signed, lambda records: records + records[-1:] * 999)
    statuses = [each.status for each in verify(signed, signers="signers").signatures]
    assert statuses == ["unchecked"] * 998 + ["good"] * 2
    assert "998 signatures not checked" in check(signed)[1]


@pytest.mark.parametrize("name", ["j.jsonl", "j.db"])
def test_workers_write_while_ssh_keygen_waits_for_a_passphrase(tmp_path, name):
    add_trials(path := tmp_path / name, 3.0)
    key, before = new_key(tmp_path / "ours", passphrase="open sesame"), atune.replay(path).head
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "atune", "sign", path, "--key", key]
    with subprocess.Popen(command, stdin=theirs, stderr=theirs, start_new_session=True) as signer:
        os.close(theirs)
        try:
            assert b"passphrase" in os.read(ours, 1000)
            add_trials(path, 1.0)
            os.write(ours, b"open sesame\n")
            assert signer.wait(60) == 0
        finally:
            signer.kill()
            os.close(ours)
    result = verify(path, signers="signers")
    assert result.sound and result.signed.signed_seq == before.seq
    assert result.unsigned.other_best == ["s"]


def test_a_journal_that_is_replaced_meanwhile_is_not_signed(signed, tmp_path, monkeypatch):
    add_trials(other := tmp_path / "other.jsonl", 1.0, 1.0, 1.0)
    content = other.read_bytes()
    monkeypatch.setattr(ssh, "signature_of", lambda *_: other.replace(signed) and "signature")
    assert call("sign", signed)[0] != 0 and signed.read_bytes() == content


def test_the_usual_key_is_gits_then_a_default_file_then_an_agents(tmp_path, monkeypatch):
    add_trials(path := tmp_path / "j.jsonl", 1.0)

    def signer():
        sign(path)
        return verify(path, signers="signers").signatures[-1].signer

    def configure(name, value):
        subprocess.run([need_program("git"), "config", "--global", name, value], check=True)

    status, said = call("sign", path)
    assert status == 2 and "--key" in said
    monkeypatch.setenv("SSH_AUTH_SOCK", "agent")
    with subprocess.Popen(["ssh-agent", "-D", "-a", "agent"], stdout=subprocess.PIPE) as agent:
        try:
            agent.stdout.readline()
            subprocess.run(["ssh-add", "-q", new_key(tmp_path / "held")], check=True)
            (tmp_path / "held").unlink()
            assert signer() == "held"
            (tmp_path / ".ssh").mkdir()
            new_key(tmp_path / ".ssh/id_ed25519")
            configure("user.signingkey", "0123456789ABCDEF")  # OpenPGP's.
            assert signer() == "id_ed25519"
            configure("user.signingkey", f"key::{(tmp_path / 'held.pub').read_text().strip()}")
            assert signer() == "held"
            configure("user.signingkey", f"~/{new_key(tmp_path / 'gits').name}")
            assert signer() == "gits"
        finally:
            agent.terminate()


def test_convert_keeps_signatures_and_repair_says_that_it_does_not(signed, tmp_path):
    convert(signed, "j.db")
    convert("j.db", "back.jsonl")
    (tmp_path / "j.gz").write_bytes(gzip.compress(signed.read_bytes()))
    assert [check(name)[0] for name in ("j.db", "back.jsonl", "j.gz")] == [0, 0, 0]
    assert "sign it again" in call("convert", signed, "-o", "soft.jsonl", "--lock", "soft")[1]
    assert "another lock mode" in check("soft.jsonl")[1]
    sign("soft.jsonl", "ours")
    assert check("soft.jsonl")[0] == 0
    assert "a signature is left out" in repair(signed, "new.jsonl").losses[0].why
    assert not verify("new.jsonl").signatures


def test_what_cannot_be_signed_or_checked_is_refused_in_words(signed, tmp_path):
    content = signed.read_bytes()
    (tmp_path / "j.gz").write_bytes(gzip.compress(content))
    assert "unpack it" in call("sign", "j.gz", "--key", "ours")[1]
    assert [call("sign", signed, "--key", key)[0] for key in ("none", "signers")] == [2, 2]
    assert [call("verify", signed, "--signers", it)[0] for it in ("none", "ours.pub")] == [2, 2]
    assert signed.read_bytes() == content
    signed.write_bytes(content.replace(b"[2.0]", b"[1.0]"))
    assert call("sign", signed, "--key", "ours")[0] == 1


def test_the_golden_signature_holds_under_signers_as_windows_saves_them(tmp_path):
    (tmp_path / "j.jsonl").write_bytes(golden("studies/published"))
    (tmp_path / "signers").write_bytes(f"{SIGNER}\r\n".encode("utf-8-sig"))
    result = verify("j.jsonl", signers="signers")
    assert result.sound and result.signed.signer == "golden" and result.unsigned.other_best
