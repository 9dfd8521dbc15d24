"""Simulated time and processes. They are threads that take turns, so a seed decides all."""

import heapq
import itertools
import math
import random
import threading
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

from atune.host.processes import Life
from atune.storage.pulse import GONE

MAX_STEPS = 200_000


class Killed(BaseException):
    """Unwinds a dead process, whose every further call to the outside raises it again."""


class Process:
    def __init__(self, world, pid, host, skew_seconds):
        self.world, self.pid, self.host, self.skew_seconds = world, pid, host, skew_seconds
        self.token = f"{pid:012x}"
        self.dead = False
        # Whether its pulse's helper died with it, and so could not say that it is gone.
        self.vanished = False
        self.still_since = None
        # When something first happened for which others may take its trials.
        self.forfeit_at = math.inf
        self.turn = threading.Lock()
        self.turn.acquire()

    def now_micros(self):
        return round((1.8e9 + self.world.now + self.skew_seconds) * 1e6)

    def forfeit(self):
        self.forfeit_at = min(self.forfeit_at, self.world.now)

    def kill(self, vanished):
        if not self.dead:
            self.dead, self.vanished = True, vanished
            self.forfeit()
            self.still_since = self.still_since or self.world.now

    def freeze(self, seconds):
        self.still_since = self.world.now
        self.forfeit()
        self.world.sleep(seconds)
        self.still_since = None


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now = 0.0
        self.processes = []
        self.current = None
        self.errors = []
        self._due, self._order = [], itertools.count()
        self._pulses = {}
        self._idle = threading.Semaphore(0)

    def spawn(self, program, delay=0.0):
        """Run `program(process)` on one of three hosts, whose clocks are minutes apart."""
        host = self.random.randrange(3)
        process = Process(self, len(self.processes) + 1, f"host{host}", (host - 1) * 600.0)
        self.processes.append(process)

        def main():
            process.turn.acquire()
            try:
                program(process)
            except Killed:
                pass
            except BaseException as error:
                self.fail(error)
            process.kill(vanished=False)
            self._pass_turn(None)

        threading.Thread(target=main, daemon=True).start()
        self.wake(process, delay)

    def run(self):
        """Until every process has ended."""
        with self._in_place_of_the_machine():
            self._pass_turn(None)
            self._idle.acquire()
        assert all(process.dead for process in self.processes), "deadlock"

    def fail(self, error):
        self.errors.append(error)
        for process in self.processes:
            process.kill(vanished=True)

    def wake(self, process, delay):
        heapq.heappush(self._due, (self.now + delay, next(self._order), process))

    def sleep(self, seconds):
        if not self.current.dead:
            self.wake(self.current, seconds)
        self.park()

    def park(self):
        """Let others run until this process is woken."""
        process = self.current
        if not process.dead:
            self._pass_turn(process)
        if process.dead:
            raise Killed

    def _pass_turn(self, giver):
        if not self._due:
            self._idle.release()
        else:
            self.now, step, self.current = heapq.heappop(self._due)
            if step == MAX_STEPS:
                self.fail(AssertionError("the study makes no progress"))
            self.current.turn.release()
        if giver:
            giver.turn.acquire()

    @contextmanager
    def _in_place_of_the_machine(self):
        clock = SimpleNamespace(monotonic=lambda: self.now, sleep=self.sleep)
        pulses = SimpleNamespace(keep=self._keep_pulse, stop=self._stop_pulse)
        fakes = {
            **dict.fromkeys(["atune.storage.live.time", "atune.storage.cursor.time"], clock),
            **dict.fromkeys(["atune.study.watch.time", "atune.study.patrol.time"], clock),
            "atune.study.patrol.life_of": self._life_of,
            "atune.storage.pulse.PULSES": pulses,
            "atune.storage.pulse.feel": self._feel_pulse,
            "atune.storage.pulse.forget": lambda path: self._pulses.pop(path, None),
            # A program calls the watch's `tick` itself, and no simulated process really exits.
            "atune.study.watch.Housekeeper": lambda *_: SimpleNamespace(start=lambda: None),
            "atune.host.exits.at_exit": lambda action: None,
        }
        with ExitStack() as stack:
            for name, fake in fakes.items():
                stack.enter_context(mock.patch(name, fake))
            yield

    def _life_of(self, about):
        process = self.processes[about["pid"] - 1]
        if process.host != self.current.host:
            return Life.UNKNOWN
        return Life.GONE if process.dead else Life.STOPPED if process.still_since else Life.RUNNING

    def _keep_pulse(self, path, journal, interval_seconds):
        if not self.current.dead:
            self._pulses[path] = self.current, interval_seconds
        return True

    def _stop_pulse(self, path, abandon):
        if not self.current.dead:
            self._pulses.pop(path, None)
            if abandon:
                self._pulses[path] = GONE
                self.current.forfeit()

    def _feel_pulse(self, path):
        if (pulse := self._pulses.get(path)) in (None, GONE):
            return pulse
        process, interval_seconds = pulse
        if process.dead and not process.vanished:
            return GONE
        return b"%d" % ((process.still_since or self.now) // interval_seconds)
