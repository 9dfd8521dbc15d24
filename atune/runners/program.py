"""Running any program as the objective."""

import marshal
import math
import os
import selectors
import shutil
import subprocess
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from atune.model.errors import TrialPruned, UsageError
from atune.runners import keeper, outcome
from atune.runners import program_arguments as arguments
from atune.runners.fingerprints import digest
from atune.runners.kept import KILLED, POLL_SECONDS, Kept, cut_short, describe_status
from atune.runners.outcome import Outcome
from atune.runners.output import hidden_output, log_of, pass_on
from atune.runners.program_lines import MAX_LINE_BYTES, Line, Splitter
from atune.runners.program_metrics import Scanner
from atune.runners.program_output import BadMessage, Listener
from atune.runners.program_patterns import BadMetric, Metric
from atune.runners.program_result import BadResultFile, ResultFile
from atune.runners.protocol import CannotStart, Runner, Slot
from atune.runners.trial import Trial
from atune.storage.logs import LogWriter

_STDERR_BYTES, _STDERR_CHARACTERS = 2**13, 1500
_SCRIPTS = (".py", ".sh", ".R", ".r", ".jl", ".js", ".lua", ".m", ".pl", ".rb")
_NO_RESULT = (
    "no line such as `atune: value 0.93` on standard output, and no --metric or --result-file"
)


@dataclass(frozen=True)
class Program(Runner):
    """`command` may hold placeholders. With `echo`, its output is passed to standard error.

    The result is that of `result_file`, or else of `metrics`, or else of the program's messages.
    """

    command: Sequence[str]
    echo: bool = True
    style: str = "equals"
    switches: Sequence[str] = ()
    metrics: Sequence[Metric] = ()
    result_file: ResultFile | None = None

    how_to_rerun = "--rerun-failed"

    def check(self, names: Collection[str]) -> None:
        """Refuse what is wrong for every trial of a space with these names."""
        arguments.check_placeholders(self.command, names)
        if self.result_file:
            arguments.check_placeholders([self.result_file.path], names, "--result-file")
        if len({metric.step is None for metric in self.metrics}) > 1:
            raise UsageError("give a group for the step in every --metric, or in none")
        name = self.command[0]
        if not arguments.placeholders([name]) and not shutil.which(name):
            if not os.path.isfile(name):
                raise UsageError(f"cannot start {name}: no such program")
            why = "it is not executable" if os.sep in name else f"did you mean ./{name}?"
            raise UsageError(f"cannot start {name}: {why}")

    def check_objectives(self, objectives: int) -> None:
        keys = self.result_file.keys if self.result_file else ()
        for flag, count in (("--metric", len(self.metrics)), ("--result-key", len(keys))):
            if count not in (0, objectives):
                raise UsageError(
                    f"{flag} is given {count} time(s) for {objectives} objective(s): "
                    "give it and --direction once for each"
                )

    def result_path(self, trial: Trial) -> str | None:
        return self.result_file.path_for(trial) if self.result_file else None

    def describe(self) -> dict[str, str]:
        """Its scripts, and how its result is read. The digest of an argument could leak it."""
        texts = [*map(str, self.metrics), *(self.result_file.keys if self.result_file else ())]
        for script in (Path(each) for each in self.command if each.endswith(_SCRIPTS)):
            with suppress(OSError, ValueError):
                texts += [script.read_text("utf-8", "replace")] if script.is_file() else []
        return {"objective": "Program"} | ({"code": digest(texts)} if texts else {})

    def run(self, trial: Trial, slot: Slot) -> Outcome:
        command = arguments.command_line(self.command, trial, self.style, self.switches)
        hide_known = partial(hidden_output, command=self.command)
        hide = partial(hide_known, also=arguments.possible_secrets(self.command))
        listener = Listener(trial, hide, hide_known)
        scanner = Scanner(self.metrics, hide, trial.checkpoint.step if trial.checkpoint else 0)
        read_file = self.result_file and self.result_file.expect(trial, hide)
        try:
            with closing(_Process(command, trial, slot, self.echo, log_of(trial, hide))) as process:
                for line in process.lines(with_stderr=bool(self.metrics)):
                    if not line.is_stderr:
                        listener.hear(line.text)
                    for step, values in scanner.reports(line):
                        listener.report(step, values)
        except TrialPruned:
            return outcome.pruned("objective")
        except (BadMessage, BadMetric) as error:
            return outcome.raised(error)
        ending = marshal.loads(process.reply) if process.reply else KILLED
        if isinstance(ending, str):
            advice = ". Check its #! line" if shutil.which(command[0]) else ""
            raise CannotStart(f"cannot start {command[0]}: {ending}{advice}")
        is_cut = len(process.stderr) == _STDERR_BYTES
        stderr = hide(os.fsdecode(process.stderr), is_cut=is_cut).strip()[-_STDERR_CHARACTERS:]
        detail, status = stderr and f"; stderr ends: {stderr}", ending[1]
        ended = cut_short(ending, slot, detail)
        if not ended or ended.state.is_finished():
            trial.set_user_attr("exit_status", status)
        if ended:
            return ended
        if status:
            return _failed("raised", describe_status(status) + detail)
        for step, values in scanner.last_report():  # The program has ended, so it is not pruned.
            trial.report(values, step)
        try:
            result = read_file() if read_file else scanner.result() or listener.result()
        except (BadMetric, BadResultFile) as error:
            return _failed("bad result", f"exit status 0, but {error}{detail}")
        if not result:
            return _failed("bad result", f"exit status 0, but {_NO_RESULT}{detail}")
        return outcome.returned(result, trial._facts.objectives, "returned")


def _failed(why: str, cause: str) -> Outcome:
    return outcome.failed(why, f"ProgramFailed: {cause}", "ProgramFailed")


class _Process:
    """Once it is closed, the program and all that it started are gone."""

    def __init__(
        self, command: Sequence[str], trial: Trial, slot: Slot, echo: bool, log: LogWriter
    ) -> None:
        self._trial, self._slot, self._echo, self._log = trial, slot, echo, log
        self.reply = self.stderr = b""
        # Python would hold its reports back until its buffer is full.
        variables = {"PYTHONUNBUFFERED": "1"} | slot.environment() | arguments.variables(trial)
        variables.update(trial._facts.variables)
        # As bytes, because the keeper ignores settings such as PYTHONUTF8.
        environment = {os.fsencode(name): os.fsencode(text) for name, text in variables.items()}
        limits = slot.time_limit or math.inf, slot.grace
        order = marshal.dumps((list(map(os.fsencode, command)), environment, *limits))
        script = ["-I", "-S", keeper.__file__]
        self._kept = Kept(script, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        with suppress(ConnectionError):  # It was killed as it started, so no reply will come.
            self._kept.control.sendall(order)

    def close(self) -> None:
        has_ended = False
        try:
            self._kept.stop()
            for _ in self._output():  # A program may have something to say as it stops.
                pass
            has_ended = True
        finally:
            self._kept.close(wait=not has_ended)
            self._log.flush(is_last=True)

    def lines(self, with_stderr: bool) -> Iterator[Line]:
        """The lines that are not blank, until the program ends."""
        splitters = {is_stderr: Splitter(is_stderr) for is_stderr in (True, False)}
        for arrival, (is_stderr, data) in enumerate(self._output()):
            if data and (with_stderr or not is_stderr):
                yield from splitters[is_stderr].feed(data, arrival)
        for splitter in splitters.values():
            yield from splitter.finish()

    def _output(self) -> Iterator[tuple[bool, bytes]]:
        """Each piece, and whether it is of standard error."""
        control, stdout, stderr = self._kept.control, *self._streams()
        with selectors.PollSelector() as selector:
            for stream in (control.fileno(), stdout, stderr):
                selector.register(stream, selectors.EVENT_READ)
            # Once the keeper has gone, a pipe's worth is left, unless something has escaped it.
            rounds = math.inf
            while rounds:
                self._kept.stop_if_unwanted(self._trial, self._slot)
                self._log.flush()
                ready = selector.select(POLL_SECONDS if rounds == math.inf else 0)
                rounds -= 1
                # Two pipes keep no order, and a summary on standard output tends to come last.
                for key, _ in sorted(ready, key=lambda event: event[0].fd == stdout):
                    data = b""
                    with suppress(ConnectionError):
                        data = os.read(key.fd, MAX_LINE_BYTES)
                    if not data:
                        selector.unregister(key.fd)
                    if key.fd == control.fileno():
                        self.reply += data
                        rounds = rounds if data else 32
                        continue
                    self._log.add(key.fd, data)
                    if self._echo:
                        pass_on(2, data)
                    if key.fd == stderr:
                        self.stderr = (self.stderr + data)[-_STDERR_BYTES:]
                    yield key.fd == stderr, data

    def _streams(self) -> tuple[int, int]:
        process = self._kept.process
        assert process.stdout and process.stderr
        return process.stdout.fileno(), process.stderr.fileno()
