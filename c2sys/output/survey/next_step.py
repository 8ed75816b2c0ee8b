"""The command that follows a survey up."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from c2sys.base.masking import MASK
from c2sys.base.shell import typed
from c2sys.output.blocks import Block
from c2sys.output.fitting import shortened
from c2sys.output.survey.leads import Lead, Leads
from c2sys.output.survey.own_frames import IN_MAIN
from c2sys.output.survey.paths import Path
from c2sys.report.commands import command_words
from c2sys.report.model import Run, SurveyFunction
from c2sys.report.standing import PYTHON

_SECONDS_TO_WATCH = 10
_ROOM_FOR_NAMES = 36


class _Choice(NamedTuple):
    """Holds a function to trace, and the option that explains its calls best."""

    function: SurveyFunction
    option: str | None


def next_step(leads: Leads, run: Run, command: Sequence[str] = ()) -> Block:
    """Return a sentence and a line for a shell. That repeats `command`, or else the run's masked one or its pids."""
    words = command or command_words(run)
    gaps = f", with each {MASK} filled in" if not command and any(MASK in word for word in words) else ""
    best = leads.best()
    if not leads.is_mostly_unnamed_code and (choices := _choices(leads, best, is_attached=not run.command)):
        names = " and ".join(shortened(each.function.name or "", _ROOM_FOR_NAMES) for each in choices)
        return [f"Next, see what each call of {names} does{gaps}:", f"  {_tracing(choices, run, words)}"]
    if best or leads.is_mostly_unnamed_code:
        return [
            f"Next, see where the CPU's time goes{gaps}:",
            f"  {typed(['c2sys', '--profile', *_target(run, words)])}",
        ]
    if run.command or run.options.children:
        return []
    pids = ",".join(map(str, run.pids))
    return ["Next, give it work to do, and take in the children that it already has:", f"  c2sys --children -p {pids}"]


def _choices(leads: Leads, best: list[Lead], is_attached: bool) -> list[_Choice]:
    found = [choice for lead in best if (choice := _choice(leads, lead, is_attached))]
    if not best:
        paths = [path for path in leads.paths if path.weight and not path.is_sampled and path.own.wrapper]
        wrapper = max(paths, key=_weight).own.wrapper if paths else None
        return [_Choice(wrapper, "--files")] if wrapper else []
    return list({each.function.func: each for each in reversed(found)}.values())[::-1]


def _choice(leads: Leads, lead: Lead, is_attached: bool) -> _Choice | None:
    """Find what can be traced for a lead. An attach would never see main begin, nor the loop of a thread."""
    path = max(lead.charged, key=_weight)
    option = None if path.is_sampled or 2 * path.blocked_ns > path.time_ns else "--files"
    function = path.own.main if lead.name == IN_MAIN else lead.function
    if function and not (is_attached and (lead.name == IN_MAIN or leads.is_endless(lead))):
        return _Choice(function, option)
    return _Choice(path.own.wrapper, option) if path.own.wrapper and not path.is_sampled else None


def _weight(path: Path) -> int:
    return path.weight


def _is_python(function: SurveyFunction) -> bool:
    return (function.func or "").startswith(PYTHON)


def _tracing(choices: list[_Choice], run: Run, command: Sequence[str]) -> str:
    options = [
        "-q",
        *filter(None, [choices[0].option]),
        *(["-e", run.options.syscalls] if run.options.syscalls else []),
    ]
    options += [word for glob in run.options.paths or () for word in ("-P", glob)]
    options += ["--debuginfod"] if run.options.debuginfod else []
    if run.options.overhead is not None and not any(_is_python(each.function) for each in choices):
        options += ["--overhead", f"{run.options.overhead:g}"]
    funcs = [_as_argument(each.function) for each in choices]
    if command:
        return typed(["c2sys", *options, *funcs, "--", *command])
    return typed(["c2sys", *options, *_target(run, command), *funcs])


def _target(run: Run, command: Sequence[str]) -> list[str]:
    if command:
        return ["--", *command]
    pids = ",".join(map(str, run.pids[:1] if run.options.children else run.pids))
    return ["-d", str(_SECONDS_TO_WATCH), *(["--children"] if run.options.children else []), "-p", pids]


def _as_argument(function: SurveyFunction) -> str:
    """A module whose name starts with a dash would be taken for an option, so it goes by its path."""
    func = function.func or ""
    if func.startswith("-"):
        func = os.path.join(os.path.dirname(function.module or "") or ".", func)
    return os.fsdecode(func.encode())
