"""`sign`, and the check of a journal's signatures: see `signature` in journal_spec/records.md."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from atune.audit import ssh
from atune.journal.commits import Line
from atune.journal.draft import Draft
from atune.journal.lines import HASH_DIGITS, hash_of
from atune.journal.records import FORMAT, Record, has_skippable_shape
from atune.model.clock import SystemClock
from atune.model.errors import Conflict, UsageError
from atune.reading.opening import JournalPath
from atune.reading.replaying import JournalHead, Replay, replay
from atune.storage.kinds import storage_at
from atune.storage.live import LiveJournal

# Each check runs ssh-keygen, and a stranger's journal must not hang its reader.
MOST_CHECKED = 100
_MOST_CHARACTERS = 32_768

Status = Literal["good", "not allowed", "bad", "mismatch", "unchecked"]


class Signature(NamedTuple):
    """It stands at `line`, and signs all up to `signed_seq`. `key` is a fingerprint.

    A `mismatch` names a line that this journal does not have. A `bad` one is malformed or forged.
    """

    line: int
    status: Status
    signed_seq: int | None = None
    signed_line: int | None = None
    signer: str | None = None
    key: str | None = None


def sign(path: JournalPath, key: JournalPath | None = None) -> JournalHead:
    """Check the journal, sign its head and append the signature. Returns the head that it signed.

    No lock is held while ssh-keygen runs, so workers go on, and their new lines are not signed.
    """
    if path == "-":
        raise UsageError("a signature is appended to its journal, so give the journal's path")
    replayed = replay(path)
    if replayed.foreign:
        raise UsageError(f"{path} is another tuner's file: `atune import` it, and sign that")
    journal = LiveJournal(storage_at(path), SystemClock())
    header, head = replayed.state.header, replayed.head
    signature = ssh.signature_of(signed_text(header["id"], head), key)

    def build(draft: Draft) -> None:
        if draft.state.header["hash"] != header["hash"] or draft.state.seq < head.seq:
            raise Conflict(f"{path} was replaced while it was being signed")
        draft.records.append(signature_record(head, signature, draft.time))
        draft.sync = True

    journal.commit(build)
    return head


def signed_text(journal_id: str, head: JournalHead) -> bytes:
    return f"{FORMAT} {journal_id} {head.seq} {head.hash}\n".encode()


def signature_record(head: JournalHead, signature: str, time: int) -> Record:
    signed = {"signed_seq": head.seq, "signed_hash": head.hash, "signature": signature}
    return {"op": "signature", "skippable": True, **signed, "time": time}


class Signatures:
    """Is shown a journal's lines. It keeps each one's hash, which any later line may sign."""

    def __init__(self) -> None:
        self._hashes = bytearray()
        self._found: list[tuple[Record, int]] = []

    def see(self, line: Line) -> None:
        self._hashes += hash_of(line.text)
        if line.record["op"] == "signature":
            self._found.append((line.record, line.number))

    def checked(self, replayed: Replay, signers: JournalPath | None) -> list[Signature]:
        """In the journal's order. Without `signers`, only what needs no key is checked."""
        found = [self._placed(replayed, *each) for each in self._found]
        if signers is None:
            return found
        due = [index for index, each in enumerate(found) if each.status == "unchecked"]
        with ssh.checker(signers) as checker:
            for index in due[-MOST_CHECKED:]:
                record = self._found[index][0]
                head = JournalHead(record["signed_seq"], record["signed_hash"])
                both = record["signature"], signed_text(replayed.state.header["id"], head)
                key = checker.key_of(*both)
                signer = checker.signer_of(*both) if key else None
                status: Status = "good" if signer else "not allowed" if key else "bad"
                found[index] = found[index]._replace(status=status, signer=signer, key=key)
        return found

    def _placed(self, replayed: Replay, record: Record, line: int) -> Signature:
        if not has_skippable_shape(record) or len(record["signature"]) > _MOST_CHARACTERS:
            return Signature(line, "bad")
        seq = record["signed_seq"]
        if not 0 < seq < record["seq"] or self._hash(replayed, seq) != record["signed_hash"]:
            return Signature(line, "mismatch", seq)
        return Signature(line, "unchecked", seq, replayed.index[seq])

    def _hash(self, replayed: Replay, seq: int) -> str:
        if seq == 1:  # An observer is not shown the header.
            return str(replayed.state.header["hash"])
        return self._hashes[(seq - 2) * HASH_DIGITS : (seq - 1) * HASH_DIGITS].decode()


def furthest(signatures: Sequence[Signature]) -> Signature | None:
    """The good one that signs the most."""
    good = (each for each in signatures if each.status == "good")
    return max(good, key=lambda each: each.signed_seq or 0, default=None)
