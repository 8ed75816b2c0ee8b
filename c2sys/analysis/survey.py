"""The survey: every syscall of a run that names no FUNC, by the functions that were on its stack."""

from collections import defaultdict

from c2sys.analysis.interface import Analysis
from c2sys.protocol.messages import Event
from c2sys.protocol.request import Mode, Request
from c2sys.records import Caller, Lifetime, Needs, Sample, Stack, Syscalls, is_long_wait
from c2sys.report.model import Caveat, FunctionId, Report, SurveyFunction
from c2sys.report.standing import is_runtime_library
from c2sys.report.sums import Cost
from c2sys.report.survey import SurveyTally
from c2sys.report.warnings import Code
from c2sys.syscalls.results import MOVES_BYTES

_MOST_PENDING = 500
_MOST_UNSEEN_NAMED = 3
# A stripped module is warned of if one of its functions has this share of the syscalls, or of the most work.
_NOTABLE_SHARE = 0.05
_MOST_STRIPPED_NAMED, _MOST_STRIPPED_KEPT = 3, 1000


class Survey(Analysis):
    """Adds syscalls and samples up by name, thread, command and function. Other analyses add the rest."""

    needs = Needs.EVERY_SYSCALL | Needs.STACKS
    is_first = True

    def __init__(self, request: Request, events: list[Event]) -> None:
        super().__init__(request, events)
        self._tally = SurveyTally()
        # Syscalls from one stack are summed here first, since in the tally each touches a row for every frame.
        self._pending: dict[tuple[Stack, str], Cost] = defaultdict(Cost)
        self._by_caller: dict[Caller, int] = defaultdict(int)
        # What to say of each stripped module, by its path, and why stacks lack the frames of scripts.
        self._stripped: dict[str, Caveat] = {}
        self._about_scripts: dict[Caveat, None] = {}

    @staticmethod
    def is_wanted(request: Request) -> bool:
        return request.mode is Mode.SURVEY

    def add_syscalls(self, syscalls: Syscalls) -> None:
        name, count, time_ns = syscalls.name, syscalls.count, syscalls.time_ns
        wait_ns = time_ns * syscalls.is_wait
        row = self._tally.syscalls.row(name)
        row.count += count
        row.time_ns += time_ns
        row.wait_ns += wait_ns
        if syscalls.error:
            row.add_result(name, -syscalls.error, count)
        elif name in MOVES_BYTES:
            row.bytes += syscalls.result or 0
        self._pending[syscalls.stacks[0], name].add(count, time_ns, wait_ns)
        self.add_share(syscalls.caller, count)

    def add_share(self, caller: Caller, count: int) -> None:
        if caller.tid:
            self._by_caller[caller] += count
        if len(self._pending) + len(self._by_caller) > _MOST_PENDING:
            self._add_pending()

    def add_sample(self, sample: Sample) -> None:
        self._tally.samples.add(sample.stack.names or None, 1, sample.time_ns)
        for function in self._functions_on(sample.stack):
            self._tally.functions.row(function).own_ns += sample.time_ns

    def add_open_wait(self, syscall: Syscalls) -> None:
        self._tally.unfinished[syscall.name] += 1
        if not is_long_wait(syscall):
            return
        stack, time_ns = syscall.stacks[0], syscall.time_ns
        cost = self._tally.open_waits.row((stack.names, syscall.name))
        cost.add(1, time_ns, time_ns * syscall.is_wait)
        cost.add_command(syscall.caller.command)
        for function in self._functions_on(stack):
            self._tally.functions.row(function)  # The row says whose code a frame is, and how to trace it.

    def add_lifetime(self, lifetime: Lifetime) -> None:
        self._tally.commands.row(lifetime.command).wall_ns += lifetime.time_ns
        if lifetime.lives_on and len(self._tally.unseen) < _MOST_UNSEEN_NAMED:
            advice = "have the command wait for all that it starts, and give no -d"
            self._tally.unseen[f"{lifetime.command} was still running when the survey ended; {advice}"] = None

    def _functions_on(self, stack: Stack) -> list[FunctionId]:
        """List each function of a stack once, and keep what there is to say of its frames."""
        for frame, caveat in [(each, caveat) for each in stack.frames for caveat in each.caveats]:
            if caveat.code != Code.STRIPPED:
                self._about_scripts[caveat] = None
            elif frame.function and len(self._stripped) < _MOST_STRIPPED_KEPT:
                self._stripped[frame.function.module] = caveat
        return list(dict.fromkeys([frame.function for frame in stack.frames if frame.function]))

    def _add_pending(self) -> None:
        for (stack, name), cost in self._pending.items():
            for function in self._functions_on(stack):
                self._tally.functions.row(function).add(name, cost)
        for (pid, tid, thread_name, command, _), count in self._by_caller.items():
            self._tally.add_caller((0, pid, tid), thread_name, command, 0, count)
        self._pending.clear()
        self._by_caller.clear()

    def add_to(self, report: Report) -> None:
        self._add_pending()
        report.survey = survey = self._tally.finish()
        most_time = max(map(_work, survey.functions), default=0)
        heavy = [
            row
            for row in survey.functions
            if row.syscall_count >= _NOTABLE_SHARE * survey.syscall_count or _work(row) > _NOTABLE_SHARE * most_time
        ]
        shown = [row.module for row in heavy if row.module and not is_runtime_library(row.module)]
        stripped = dict.fromkeys(self._stripped[module] for module in shown if module in self._stripped)
        report.warnings += [*self._tally.caveats(), *list(stripped)[:_MOST_STRIPPED_NAMED], *self._about_scripts]


def _work(function: SurveyFunction) -> int:
    return function.time_ns - function.wait_ns + (function.own_ns or 0)


ANALYSIS = Survey
