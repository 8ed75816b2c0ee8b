"""Adding reports up, one at a time."""

from c2sys.errors import ReportError
from c2sys.report.model import Caveat, Report, Run
from c2sys.report.profile import ProfileTally
from c2sys.report.stripped import with_one_for_stripped
from c2sys.report.survey import SurveyTally
from c2sys.report.tally import FunctionTally
from c2sys.report.warnings import Code
from c2sys.syscalls.selection import Selection, parse_selection

# A merge holds this many times each cap, so that the order of its reports seldom matters.
ROOM = 20


def counted_syscalls(runs: list[Run]) -> Selection:
    return parse_selection(runs[0].options.syscalls)


def require_same_syscalls(first: list[Run], second: list[Run], action: str) -> None:
    for run in second:
        if counted_syscalls([run]) != counted_syscalls(first):
            mine, theirs = (each.options.syscalls or "all" for each in (first[0], run))
            raise ReportError(
                f"cannot {action}: it counted the syscalls {theirs}, not {mine}; record both with the same -e"
            )
        if set(run.options.paths or ()) != set(first[0].options.paths or ()):
            raise ReportError(f"cannot {action}: it counted the syscalls on other files; record both with the same -P")
        if set(run.options.until or ()) != set(first[0].options.until or ()):
            mine, theirs = (" or ".join(each.options.until or ["their own return"]) for each in (first[0], run))
            raise ReportError(
                f"cannot {action}: its calls ended with {theirs}, not {mine}; record both with the same --until"
            )
        if bool(run.options.spawned) != bool(first[0].options.spawned):
            raise ReportError(
                f"cannot {action}: only one side counted the work that calls start; "
                "record both with --spawned, or both without"
            )


class Merger:
    """Sums the reports that it is given, without holding on to them."""

    def __init__(self) -> None:
        self._runs: list[Run] = []
        self._warnings: dict[Caveat, None] = {}
        self._functions: dict[str, FunctionTally] = {}
        self._called: set[str | None] = set()
        self._profile: ProfileTally | None = None
        self._survey: SurveyTally | None = None

    def add(self, report: Report, source: str = "a report") -> None:
        self.require_compatible(report, source)
        was_stopped = any(run.stops_every_call for run in report.runs)
        most_slowest = min(run.options.slowest or 0 for run in report.runs)
        for function in report.functions:
            if function.name not in self._functions:
                self._functions[function.name] = FunctionTally(function.name, files=True, room=ROOM)
            self._functions[function.name].absorb(function, len(self._runs), was_stopped, most_slowest)
        if report.survey:
            self._survey = self._survey or SurveyTally(files=True, room=ROOM)
            self._survey.absorb(report.survey, len(self._runs))
        if report.profile:
            self._profile = self._profile or ProfileTally(report.profile.hz, ROOM)
            if self._profile.hz != report.profile.hz:
                raise ReportError(
                    f"cannot merge {source}: it was sampled at {report.profile.hz} Hz, "
                    f"not {self._profile.hz}; record both with the same --hz"
                )
            self._profile.absorb(report.profile)
        self._runs += report.runs
        idle = {caveat.function for caveat in report.warnings if caveat.code == Code.NO_CALLS}
        self._called |= {*report, *(name for run in report.runs for name in run.options.functions)} - idle
        self._warnings.update({caveat: None for caveat in report.warnings if caveat.code != Code.BUDGET})

    def require_compatible(self, report: Report, source: str) -> None:
        require_same_syscalls(self._runs or report.runs, report.runs, f"merge {source}")
        if self._runs and (self._survey is None) != (report.survey is None):
            raise ReportError(f"cannot merge {source}: a survey adds up only with other surveys; load them apart")
        labels = sorted({run.options.label or "" for run in self._runs + report.runs} - {""})
        if len(labels) > 1:
            raise ReportError(
                f"cannot merge {source}: the labels {labels[0]} and {labels[1]} name different "
                "things; record both with the same --label"
            )
        if len({run.options.label_mask for run in self._runs + report.runs if run.options.label}) > 1:
            raise ReportError(
                f"cannot merge {source}: its labels were masked in another way; record both with the same --label-mask"
            )

    def finish(self) -> Report:
        tallies = self._functions.values()
        warnings = [each for each in self._warnings if each.code != Code.NO_CALLS or each.function not in self._called]
        warnings += [caveat for tally in tallies for caveat in tally.caveats()]
        warnings += self._profile.caveats() if self._profile else []
        warnings += self._survey.caveats() if self._survey else []
        return Report(
            self._runs,
            with_one_for_stripped(list(dict.fromkeys(warnings))),
            [tally.finish() for tally in tallies],
            profile=self._profile.finish() if self._profile else None,
            survey=self._survey.finish() if self._survey else None,
        )
