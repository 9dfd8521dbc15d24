"""Simulated time and processes. They are threads that take turns, so a seed decides all."""

import heapq
import itertools
import math
import random
import threading

from atune.host.processes import Life
from atune.storage.beating import GONE

MAX_STEPS = 200_000


class Killed(KeyboardInterrupt):
    """Unwinds a dead process, whose every further call to the outside raises it again."""


class Process:
    def __init__(self, world, pid, host, skew_seconds):
        self.world, self.pid, self.host, self.skew_seconds = world, pid, host, skew_seconds
        self.token = f"{pid:012x}"
        self.dead = False
        # Whether its heartbeat's helper died with it, and so could not say that it is gone.
        self.vanished = False
        self.still_since = None
        # When something first happened for which others may take its trials.
        self.forfeit_at = math.inf
        self.turn = threading.Lock()
        self.turn.acquire()
        self.probes = Probes(self)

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
        self.heartbeats = {}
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


class NoCrashes:
    """A simulated process is killed from outside, and so leaves no evidence."""

    def begin(self, *arguments):
        return None

    end = stop = read = remove = begin


class Probes:
    """What one process knows of the time and of other processes. It keeps the heartbeats too."""

    def __init__(self, process):
        self._process, self._world, self.heartbeats = process, process.world, self
        self.sleep, self.crashes = self._world.sleep, NoCrashes()
        # What its background threads would do. A story calls it when it sees fit.
        self.background = {}

    def watch_provenance(self, *arguments, **keywords):
        return None

    def monotonic(self):
        return self._world.now

    def repeat(self, seconds, action):
        self.background[action] = seconds
        return lambda: self.background.pop(action)

    def at_exit(self, action):
        return lambda: None  # No simulated process really exits.

    def life_of(self, about):
        process = self._world.processes[about["pid"] - 1]
        if process.host != self._process.host:
            return Life.UNKNOWN
        return Life.GONE if process.dead else Life.STOPPED if process.still_since else Life.RUNNING

    def keep(self, path, journal, interval_seconds):
        if not self._process.dead:
            self._world.heartbeats[path] = self._process, interval_seconds
        return True

    def stop(self, path, abandon):
        if not self._process.dead:
            self.remove(path)
            if abandon:
                self._world.heartbeats[path] = GONE
                self._process.forfeit()

    def remove(self, path):
        self._world.heartbeats.pop(path, None)

    def read(self, path):
        if (heartbeat := self._world.heartbeats.get(path)) in (None, GONE):
            return heartbeat
        process, interval_seconds = heartbeat
        if process.dead and not process.vanished:
            return GONE
        return b"%d" % ((process.still_since or self._world.now) // interval_seconds)
