"""Who is in a `Pbt` population, and how they stood at the end of each round."""

from bisect import bisect_left, insort
from collections import defaultdict

from atune.journal.view import StudyView
from atune.model.states import COMPLETE, PAUSED, PRUNED, TrialState
from atune.schedulers.tracking import Score, Tracker, discard

# Half of a space may give up at once. That then costs one slot in 32.
_TRIES = 5

# Rounds done, the latest score if any, and the trial's number.
Turn = tuple[int, Score | tuple[()], int]


class _Round:
    """The scores of one round. A slot's newest trial speaks for it."""

    def __init__(self) -> None:
        self.ranking: list[Score] = []
        self._by_slot: defaultdict[int, dict[int, Score]] = defaultdict(dict)

    def put(self, slot: int, number: int, score: Score | None) -> None:
        """None takes the trial's score out."""
        if scores := self._by_slot[slot]:
            discard(self.ranking, scores[max(scores)])
        if score:
            scores[number] = score
        else:
            del scores[number]
        if scores:
            insort(self.ranking, scores[max(scores)])


class Population(Tracker):
    """A slot passes from a trial to the fork that displaces it, and has its founder's number.

    A round is `interval` steps. It ends at a trial's first checkpoint at or past its last step.
    """

    def __init__(self, interval: int) -> None:
        super().__init__()
        self.interval, self.trial_count = interval, 0
        # The slots of the trials that are at work, or have completed.
        self.members: dict[int, int] = {}
        # In order. The best of the earliest round goes first: if that round was the last, it
        # completes and tells us so, before a fork is spent on a member with nothing left to train.
        self.paused: list[Turn] = []
        self._turns: dict[int, Turn] = {}
        # The latest trial that we gave each slot to.
        self.holders: dict[int, int] = {}
        # The trials that left each slot by being pruned.
        self._pruned: defaultdict[int, set[int]] = defaultdict(set)
        # Each trial's score in each round, and the trials whose latest report ended a round.
        self.scores: defaultdict[int, list[Score]] = defaultdict(list)
        self.due: set[int] = set()
        self._rounds: defaultdict[int, _Round] = defaultdict(_Round)
        self._ranked_in: dict[int, int] = {}

    def latest(self, number: int) -> Score | None:
        scores = self.scores.get(number)
        return scores[-1] if scores else None

    def rounds_done(self, view: StudyView, number: int) -> int:
        latest = self.latest(number)
        return (latest.step if latest else _planned(view, number, "from_step", 0)) // self.interval

    def is_exhausted(self, slot: int) -> bool:
        """Whether several in a row were pruned in this slot, none further on than one before."""
        furthest, in_vain = 0, 0
        for number in sorted(self._pruned[slot]):
            step = latest.step if (latest := self.latest(number)) else 0
            furthest, in_vain = (step, 0) if step > furthest else (furthest, in_vain + 1)
        return in_vain >= _TRIES

    def ranking(self, step: int) -> list[Score]:
        """The round that ended at `step`, best first. Do not change it."""
        return self._rounds[step // self.interval].ranking

    def add(self, view: StudyView, score: Score, saved: bool) -> None:
        self.due.discard(score.number)
        if saved and score.step // self.interval > self.rounds_done(view, score.number):
            self.due.add(score.number)
            self.scores[score.number].append(score)
            slot = self._ranked_in[score.number] = _planned(
                view, score.number, "slot", score.number
            )
            self._rounds[score.step // self.interval].put(slot, score.number, score)

    def forget(self, number: int) -> None:
        self.due.discard(number)
        for score in self.scores.pop(number, ()):
            self._rounds[score.step // self.interval].put(self._ranked_in[number], number, None)

    def settle(self, view: StudyView, number: int, state: TrialState) -> None:
        self.trial_count = max(self.trial_count, number + 1)
        slot = _planned(view, number, "slot", -1)
        if slot >= 0:
            self.holders[slot] = max(number, self.holders.get(slot, number))
            (self._pruned[slot].add if state is PRUNED else self._pruned[slot].discard)(number)
        # An enqueued trial founds a slot of its own. A result without checkpoints has no part.
        took_part = slot >= 0 or number in self.scores
        if not state.is_finished() or (state is COMPLETE and took_part):
            self.members[number] = slot if slot >= 0 else number
        else:
            self.members.pop(number, None)
        if turn := self._turns.pop(number, None):
            del self.paused[bisect_left(self.paused, turn)]
        if state is PAUSED:
            self._turns[number] = self.rounds_done(view, number), self.latest(number) or (), number
            insort(self.paused, self._turns[number])


def _planned(view: StudyView, number: int, key: str, otherwise: int) -> int:
    """Another scheduler's plan may hold anything under our keys."""
    value = view.plan(number).get(key)
    return value if type(value) is int else otherwise
