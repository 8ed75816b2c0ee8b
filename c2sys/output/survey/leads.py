"""Which of a survey's functions explain its time, and which of them to trace next."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

from c2sys.base.units import MILLISECOND
from c2sys.output.call_tree import OTHER
from c2sys.output.causes import share_wordings
from c2sys.output.shares import OWN_CODE
from c2sys.output.survey.charging import Charging
from c2sys.output.survey.own_frames import FINDING_MODULES, IMPORT, IN_MAIN, IN_RUNTIME, OwnFrames
from c2sys.output.survey.paths import Path, paths_of
from c2sys.report.model import INCOMPLETE_STACK, Run, Survey, SurveyFunction
from c2sys.report.standing import is_unnamed
from c2sys.syscalls.waits import SHORTEST_WAIT

# Two functions explain the same time if this share of that of each passes through both.
_NEARLY_ALL = 0.9
# From this share of the time or of the syscalls a function is listed, and a row that is no function.
_LEAST_SHARE, _NOTABLE_SHARE = 0.01, 0.05
# Stalls lead from this much time on, and this share of all. Unlike a sample's, a syscall's has waits for a CPU in it.
_LEAST_SAMPLED, _LEAST_IN_SYSCALLS, _FAIR_SHARE = 15 * MILLISECOND, 45 * MILLISECOND, 0.01
# Syscalls are stalls if their mean is so many times that of the run's usual one. Stops and load slow all alike.
_TIMES_THE_USUAL = 5
_NO_FUNCTIONS = (IN_RUNTIME, FINDING_MODULES, INCOMPLETE_STACK, OTHER)


@dataclass(eq=False)
class Lead:
    """Sums the paths that pass through one frame. `charged` has those that are its own."""

    name: str
    # None if it cannot be traced.
    function: SurveyFunction | None
    weight: int = 0
    time_ns: int = 0
    syscall_count: int = 0
    # Its time by the name of the syscall, or OWN_CODE.
    activities: Counter[str] = field(default_factory=Counter)
    charged: list[Path] = field(default_factory=list)

    @property
    def shares(self) -> list[str]:
        """Put into words what its time went on, the fullest way first."""
        syscalls = dict(self.activities)
        return share_wordings(syscalls.pop(OWN_CODE, 0), syscalls)

    @property
    def own_weight(self) -> int:
        return sum(path.weight for path in self.charged)


class Leads:
    """Ranks a survey's functions by the time of their work, and of the waits that held that up."""

    def __init__(self, survey: Survey, runs: list[Run]) -> None:
        self._own_frames = OwnFrames(survey)
        self.paths = paths_of(survey, self._own_frames, runs)
        self.time_ns = sum(path.time_ns for path in self.paths)
        self._weight, self._count = sum(path.weight for path in self.paths), survey.syscall_count
        self._charging = Charging(self.paths)
        self._leads: dict[str, Lead] = {}
        # The frames of each path that are worth showing.
        self.frames: dict[Path, tuple[str, ...]] = {}
        self._through: Counter[tuple[str, str]] = Counter()
        for path in self.paths:
            self._add(path)

    def _add(self, path: Path) -> None:
        charged = self._charging.frames(path)
        # What a module imports is worth a row, though it is charged to that module.
        frames = path.own.frames if charged[-1].startswith(IMPORT) else charged
        self.frames[path] = path.own.frames if path.is_sampled else frames
        for name in dict.fromkeys(frames):
            lead = self._leads.get(name) or self._leads.setdefault(name, Lead(name, self._own_frames.function(name)))
            lead.weight += path.weight
            lead.time_ns += path.time_ns
            lead.syscall_count += path.syscall_count
            lead.activities[path.activity] += path.time_ns
        self._leads[charged[-1]].charged.append(path)
        pairs = (*pairwise(frames), *((name, charged[-1]) for name in charged))
        self._through.update({pair: path.weight for pair in pairs if pair[0] != pair[1]})

    def ranked(self, most: int) -> list[Lead]:
        """Return the heaviest first. Half the places go to those that have the most themselves, and one to stalls."""
        rows = sorted(self._explaining(), key=lambda lead: (-lead.weight, lead.name))
        makers = sorted((lead for lead in rows if lead.own_weight), key=lambda lead: -lead.own_weight)[: most // 2]
        chosen = list(dict.fromkeys([*self.best(), *makers, *rows]))[:most]
        return sorted(chosen, key=lambda lead: (-lead.weight, lead.name))

    def _explaining(self) -> list[Lead]:
        """Leave out a thread's loop, and all but the innermost of a chain of functions with nearly the same time."""
        leads = self._leads
        repeating = {
            caller
            for (caller, callee), weight in self._through.items()
            if weight >= _NEARLY_ALL * max(leads[caller].weight, leads[callee].weight)
        }
        repeating |= {name for name in leads if self._charging.is_mostly_idle(name)}
        return [
            lead
            for name, lead in leads.items()
            if self._is_notable(lead) and (name not in repeating or lead.own_weight > (1 - _NEARLY_ALL) * lead.weight)
        ]

    def _is_notable(self, lead: Lead) -> bool:
        share = _NOTABLE_SHARE if lead.name in (IN_MAIN, *_NO_FUNCTIONS) else _LEAST_SHARE
        return lead.weight > share * self._weight or (lead.weight > 0 and lead.syscall_count > share * self._count)

    def idle(self) -> Counter[str]:
        """Return the idle time by the innermost function of the program's own, with a name if there is one."""
        idle: Counter[str] = Counter()
        for path in self.paths:
            named = [name for name in path.own.frames if not is_unnamed(name)]
            idle[(named or path.own.frames)[-1]] += path.idle_ns
        return +idle

    def is_endless(self, lead: Lead) -> bool:
        """Say whether a thread stays in one call of it, and waits there for its jobs."""
        return self._charging.is_mostly_idle(lead.name) and all(
            each.own.frames[0] == lead.name for each in lead.charged
        )

    @property
    def is_mostly_unnamed_code(self) -> bool:
        """Say whether most of the time is own code that has no function to trace, as a JIT's with no map has not."""
        charged = [path for name in _NO_FUNCTIONS if name in self._leads for path in self._leads[name].charged]
        time_ns = sum(path.time_ns for path in charged if path.is_sampled)
        return time_ns >= _LEAST_IN_SYSCALLS and time_ns > _NEARLY_ALL * self.time_ns

    def best(self) -> list[Lead]:
        """Return the one with the most stalls, if those are a fair share, and the one with the most time in all."""
        leads = [lead for lead in self._leads.values() if lead.own_weight and lead.name not in _NO_FUNCTIONS]
        if not leads:
            return []
        heaviest = max(leads, key=lambda lead: lead.own_weight)
        shortest = max(SHORTEST_WAIT, _TIMES_THE_USUAL * _usual_time(self.paths))
        stalls = {lead: _stall_time(lead.charged, shortest) for lead in leads}
        stalling = max(leads, key=stalls.__getitem__)
        is_fair_share = stalls[stalling] > _FAIR_SHARE * self.time_ns
        return list(dict.fromkeys([stalling, heaviest])) if is_fair_share else [heaviest]


def _stall_time(paths: list[Path], shortest: float) -> int:
    sampled = sum(path.time_ns for path in paths if path.is_sampled)
    slow = sum(path.time_ns for path in paths if not path.is_sampled and path.time_ns >= shortest * path.syscall_count)
    return sampled * (sampled >= _LEAST_SAMPLED) + slow * (slow >= _LEAST_IN_SYSCALLS)


def _usual_time(paths: list[Path]) -> float:
    """Return the median time of a syscall, as far as the means of the paths tell."""
    means = sorted((path.time_ns / path.syscall_count, path.syscall_count) for path in paths if path.syscall_count)
    half = sum(count for _, count in means) / 2
    counts = accumulate(count for _, count in means)
    return next((mean for (mean, _), below in zip(means, counts, strict=True) if below >= half), 0)
