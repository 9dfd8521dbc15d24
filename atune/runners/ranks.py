"""Running one trial on all the ranks of a job, as under `torchrun`.

Rank 0 is the worker. It sends each run of the objective to the others, answers their messages,
and waits for their outcomes. They find its socket through a hidden file beside the journal.
"""

import faulthandler
import os
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

from atune.host.forks import tell_of_forks
from atune.host.job import Job, fresh_rendezvous, meet, offer
from atune.host.sockets import BROKEN, Server, closing
from atune.host.threads import Housekeeper
from atune.model.errors import RankLost
from atune.model.states import FAILED, WAITING
from atune.model.trial import Checkpoint, Values
from atune.runners import outcome
from atune.runners.messages import Remote, answer
from atune.runners.outcome import Outcome
from atune.runners.protocol import Runner, Slot
from atune.runners.trial import Trial
from atune.storage.crashes import crash_in

_OUT_OF_STEP = "The ranks are out of step, so the job ends: run it again to go on"


class _Round:
    """One run of the objective on every rank. It is the owner of rank 0's trial."""

    def __init__(self, trial: Trial, slot: Slot, changed: threading.Condition) -> None:
        self._owner, self.slot, self._changed = trial._owner, slot, changed
        self.outcomes: dict[int, Outcome] = {}
        self._answers: list[bool] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._owner, name)

    def should_stop(self) -> bool:
        return self._pass_on(self._owner.should_stop())

    def commit_to_stop(self) -> bool:
        return self._pass_on(self._owner.commit_to_stop())

    def _pass_on(self, stop: bool) -> bool:
        stop = stop or self.failure() is not None
        with self._changed:
            self._answers.append(stop)
            self._changed.notify_all()
        return stop

    def answer(self, index: int) -> bool:
        """What `should_prune` said on rank 0, the `index`-th time."""
        with self._changed:
            self._changed.wait_for(lambda: index < len(self._answers) or 0 in self.outcomes)
            return index >= len(self._answers) or self._answers[index]

    def is_lost(self) -> bool:
        return self.failure() is not None or self._owner.is_lost()

    def failure(self) -> Outcome | None:
        """One rank's error often causes the others', so all that differ are kept."""
        failed = {rank: each for rank, each in self.outcomes.copy().items() if each.state is FAILED}
        if not failed:
            return None
        first, errors = (
            next(iter(failed.values())),
            {e.error: r for r, e in reversed(failed.items())},
        )
        if [*errors.values()] == [0] or (len(errors) == 1 and 0 in failed):
            return failed[0]
        text = "; ".join(f"rank {rank}: {error:.500}" for error, rank in reversed(errors.items()))
        return outcome.failed(first.why, text, first.error_type, [first.traceback or ""])


class Leader(Runner):
    """Rank 0. `inner` is how it runs its own share."""

    def __init__(self, inner: Runner, job: Job) -> None:
        self._inner, self._job, self.is_inline = inner, job, inner.is_inline
        self.objective = inner.objective
        self._changed = threading.Condition()
        self._followers: dict[int, Connection] = {}
        self._round: _Round | None = None
        self._lost: RankLost | None = None
        self._has_ended = False

    def describe(self) -> dict[str, str]:
        return self._inner.describe()

    def serving(self, slot: Slot) -> AbstractContextManager[None]:
        return self._inner.serving(slot)

    @contextmanager
    def leading(self, path: str, farewell: Callable[[], object]) -> Iterator[None]:
        """Wait for the other ranks. In the end they get what `farewell` gives, or the error."""
        server = Server(self._serve, None if self._job.is_on_one_host else "")
        server.start()
        try:
            offer(self._job, path, server.address, lambda: len(self._followers))
            yield
            self._tell_all("end", farewell())
        except BaseException as error:
            self._tell_all("error", f"rank 0 has stopped: {outcome.raised(error).error}")
            raise
        finally:
            self._has_ended = True
            server.stop()

    def run(self, trial: Trial, slot: Slot) -> Outcome:
        if self._lost:
            raise self._lost
        self._round = ours = _Round(trial, slot, self._changed)
        facts = trial._facts._replace(variables=() if self.is_inline else fresh_rendezvous())
        self._tell_all("run", (facts, trial.checkpoint))
        self._note(0, self._inner.run(Trial(ours, facts, trial._study), slot))
        with self._changed:
            while len(ours.outcomes) < self._job.size and not self._lost:
                if slot.is_leaving() and self.is_inline:
                    return outcome.released("stopped")
                self._changed.wait(0.1)
            self._round = None
        if self._lost:
            raise self._lost
        stopped = (each for each in ours.outcomes.values() if each.state is WAITING)
        return ours.failure() or next(stopped, ours.outcomes[0])

    def _note(self, rank: int, ended: Outcome) -> None:
        with self._changed:
            if (ours := self._round) is None:
                return
            is_first_failure = ended.state is FAILED and not ours.failure()
            ours.outcomes[rank] = ended
            self._changed.notify_all()
        if is_first_failure or ended.state is WAITING:
            self._tell_all("stop", None)
        if is_first_failure and self.is_inline:
            Housekeeper("ranks", self._await_the_rest, ours, rank).start()

    def _await_the_rest(self, ours: _Round, rank: int) -> None:
        """They may be stuck in a collective that the failed rank never reached."""
        with self._changed:
            if self._changed.wait_for(
                lambda: len(ours.outcomes) == self._job.size, ours.slot.grace
            ):
                return
        self._lose(f"rank {rank} failed, and the others did not follow", ours.failure())

    def _lose(self, what: str, ended: Outcome | None) -> None:
        """End the trial now: this process may be killed before its objective returns."""
        with self._changed:
            if self._lost or self._has_ended:
                return
            self._lost = RankLost(f"{what}. {_OUT_OF_STEP}")
            if self._round and ended:
                self._round.slot.abort(ended, self._lost)
            self._changed.notify_all()
        self._tell_all("error", str(self._lost))

    def _tell_all(self, kind: str, content: object) -> None:
        with self._changed:
            for connection in self._followers.values():
                with suppress(*BROKEN):
                    connection.send((kind, content))

    def _serve(self, connection: Connection) -> None:
        purpose, rank = connection.recv()
        if purpose == "messages":
            answer(connection, _Current(self))
        elif purpose == "outcomes":
            self._hear(rank, connection)
        else:
            self._await_death(rank, connection)

    def _hear(self, rank: int, connection: Connection) -> None:
        with self._changed:
            self._followers[rank] = connection
        while True:
            ended, is_leaving = connection.recv()
            self._note(rank, ended)
            if is_leaving:
                failure = self._round and ended.state is FAILED and self._round.failure()
                self._lose(f"rank {rank} has stopped", failure or ended)
                connection.send(("error", "it has been heard"))

    def _await_death(self, rank: int, connection: Connection) -> None:
        """Its `faulthandler` writes to this connection, which ends when the rank does."""
        dump = b""
        with suppress(OSError):
            while more := os.read(connection.fileno(), 2**16):
                dump = (dump + more)[: 2**16]
        crash = crash_in(dump.decode(errors="replace"))
        ended = outcome.crashed(f"rank {rank}", crash.signal, crash.dump) if crash else None
        self._lose(f"rank {rank} has died", ended or outcome.died(f"rank {rank} is gone"))


class _Current:
    """Passes the other ranks' messages on to the round that is under way."""

    def __init__(self, leader: Leader) -> None:
        self._leader = leader

    def __getattr__(self, name: str) -> Any:
        if self._leader._round is None:
            raise RankLost("rank 0 has ended this trial")
        return getattr(self._leader._round, name)


class _Following:
    """The owner of another rank's trial. It asks rank 0, and writes nothing."""

    def __init__(self, leader: Any, start: Checkpoint | None) -> None:
        self._leader, self._checkpoint, self._asked = leader, start, 0
        self.suggest, self.params = leader.suggest, leader.params
        self.distributions, self.user_attrs = leader.distributions, leader.user_attrs
        self.folder, self.ask_study = leader.folder, leader.ask_study
        self.earlier_checkpoint, self.commit_to_stop = leader.earlier_checkpoint, self.should_stop
        self.is_stopped = False

    def report(self, step: int, values: Values, checkpoint: str | None) -> None:
        if checkpoint is not None:
            self._checkpoint = Checkpoint(step, checkpoint)

    def should_stop(self) -> bool:
        self._asked += 1
        return self.is_stopped or bool(self._leader.answer(self._asked - 1))

    def checkpoint(self) -> Checkpoint | None:
        return self._checkpoint

    def is_lost(self) -> bool:
        return self.is_stopped

    def _ignore(self, *arguments: object) -> None:
        return None

    set_attr = set_constraints = set_cost = record_file = _ignore
    note_checkpoint_first = abandon_checkpoint = stand_in = _ignore


class Follower:
    """Any rank but 0."""

    def __init__(self, job: Job, path: str) -> None:
        self._rank, self._owner = job.rank, _Following(Remote(None, None), None)
        self._address, self._lifeline = meet(job, path)
        self._lifeline.send(("death", job.rank))
        self._control = self._address.connect()
        self._control.send(("outcomes", job.rank))
        self._orders: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        tell_of_forks(self)

    def after_fork(self) -> None:
        if not self._lifeline.closed:
            faulthandler.disable()
            self._lifeline.close()
            self._control.close()

    def follow(self, run: Callable[[Trial], Outcome], was_warned: Callable[[], bool]) -> Any:
        """Run what rank 0 sends, and return its farewell."""
        Housekeeper("ranks", self._listen).start()
        was_enabled = faulthandler.is_enabled()
        faulthandler.enable(self._lifeline.fileno())
        try:
            while (order := self._next_order(was_warned))[0] == "run":
                ended = run(order[1])
                if ended.why == "bad result":  # Only rank 0 needs one.
                    ended = outcome.pruned(ended.why)
                self._send(ended, is_leaving=False)
            if order[0] == "error":
                raise RankLost(order[1])
            return order[1]
        except BaseException as error:
            is_own_fault = not (was_warned() or isinstance(error, KeyboardInterrupt | RankLost))
            self._send(outcome.raised(error) if is_own_fault else outcome.released("stopped"), True)
            with suppress(queue.Empty):  # Rank 0 must hear of this before it sees us go.
                while not isinstance(error, RankLost) and self._orders.get(timeout=2)[0] != "error":
                    pass
            raise
        finally:
            with closing(self._lifeline):
                faulthandler.enable(2) if was_enabled else faulthandler.disable()

    def _next_order(self, was_warned: Callable[[], bool]) -> tuple[str, Any]:
        while not was_warned():
            with suppress(queue.Empty):
                return self._orders.get(timeout=0.1)
        raise KeyboardInterrupt

    def _send(self, ended: Outcome, is_leaving: bool) -> None:
        with suppress(*BROKEN):
            self._control.send((ended._replace(cause=None), is_leaving))

    def _listen(self) -> None:
        leader, kind = Remote(self._address, ("messages", self._rank)), "run"
        with closing(self._control):
            while kind in ("run", "stop"):
                try:
                    kind, content = self._control.recv()
                except BROKEN:
                    kind, content = "error", f"rank 0 has died. {_OUT_OF_STEP}"
                self._owner.is_stopped = True
                if kind == "run":
                    self._owner = _Following(leader, content[1])
                    content = Trial(self._owner, content[0])
                if kind != "stop":
                    self._orders.put((kind, content))
