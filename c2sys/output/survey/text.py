"""A survey, for people: its headline, its tables and its tree."""

from collections import Counter
from collections.abc import Iterator

from c2sys.base.units import counted, format_duration
from c2sys.output import call_tree, pruning
from c2sys.output.blocks import MOST_TREE_LINES, Block, file_blocks, listed
from c2sys.output.call_tree import Node
from c2sys.output.fitting import WIDTH, Wordings, first_to_fit, shortened, shorter_lists
from c2sys.output.listings import OTHER, Listing, results, without_empty_columns
from c2sys.output.survey.leads import Lead, Leads
from c2sys.output.survey.paths import MOSTLY_TRACING, Path, has_stops, idle_time
from c2sys.report.model import Run, StackRow, Survey, SurveyCommand
from c2sys.report.sums import SyscallTotals

# A survey is to fit one screen.
_SURVEY_SYSCALLS, _SURVEY_FUNCTIONS, _SURVEY_TREE_LINES, _SURVEY_COMMANDS = 5, 8, 11, 5
_WIDEST_NAME = 40
_NOTABLE_SHARE = 0.1


def survey_headline(survey: Survey, leads: Leads, runs: list[Run]) -> str:
    return ". ".join(_headlines(survey, leads, runs))


def _headlines(survey: Survey, leads: Leads, runs: list[Run]) -> Block:
    duration = format_duration(sum(run.duration_ns for run in runs))
    if not survey.syscall_count:
        return [f"Survey: no syscall ended in {duration}", *([_times(survey, leads, runs)] if leads.time_ns else [])]
    threads = [row for row in survey.threads if not row.other]
    who = "over " * (len(threads) < len(survey.threads)) + counted(len(threads), "thread")
    processes = len({(row.run, row.pid) for row in threads})
    who += f" of {processes} processes" if processes > 1 else ""
    return [f"Survey: {counted(survey.syscall_count, 'syscall')} by {who} in {duration}", _times(survey, leads, runs)]


def _times(survey: Survey, leads: Leads, runs: list[Run]) -> str:
    own = sum(path.time_ns for path in leads.paths if path.is_sampled)
    blocked = sum(path.blocked_ns for path in leads.paths)
    stops = " and tracing" * has_stops(runs)
    slowed = [row.time_ns for name, row in survey.syscalls.items() if name in MOSTLY_TRACING]
    parts = {
        f"in syscalls{stops}": leads.time_ns - own - blocked,
        "in own code": own,
        "blocked": blocked,
        "in brief own code and tracing": _unseen_time(survey, runs),
        "in exec, clone3 or sigreturn": sum(slowed) * (sum(slowed) >= _NOTABLE_SHARE * leads.time_ns),
    }
    return "Time: " + (", ".join(f"{format_duration(ns)} {what}" for what, ns in parts.items() if ns) or "all idle")


def _unseen_time(survey: Survey, runs: list[Run]) -> int:
    """Return what is left of the processes' lives, if it is much. Only a command's single threads are seen whole."""
    lives = sum(row.wall_ns or 0 for row in survey.commands)
    processes = {(row.run, row.pid) for row in survey.threads}
    if len(processes) < len(survey.threads) or not all(map(_sees_all, runs)):
        return 0
    rest = lives - sum(row.time_ns for row in survey.syscalls.values())
    rest -= sum(row.time_ns for row in survey.samples or ()) + sum(row.time_ns for row in survey.open_waits or ())
    return rest if rest > _NOTABLE_SHARE * sum(run.duration_ns for run in runs) else 0


def _sees_all(run: Run) -> bool:
    options = run.options
    return bool(run.command) and not (options.syscalls or options.paths) and options.overhead is None


def survey_blocks(survey: Survey, leads: Leads, runs: list[Run], long_tree: bool) -> Iterator[Block]:
    yield _headlines(survey, leads, runs)
    yield listed(survey_syscalls(survey, leads, _SURVEY_SYSCALLS))[1:]
    yield listed(survey_commands(survey, _SURVEY_COMMANDS)._replace(unlisted=0))[1:]
    yield [*listed(survey_functions(leads, _SURVEY_FUNCTIONS)), *still_waiting(leads), *_idleness(leads)]
    if leads.paths and long_tree:
        yield ["Call tree:", *pruning.render(_whole_tree(leads), MOST_TREE_LINES)]
    elif any(path.weight for path in leads.paths):
        yield ["Call tree:", *pruning.render_briefly(_brief_tree(leads), _SURVEY_TREE_LINES)]
    yield from file_blocks(survey.files, survey.findings)


def survey_syscalls(survey: Survey, leads: Leads, most: int) -> Listing:
    """List the syscalls that weigh the most, the commonest, and the one with the most idle time."""
    rows = survey.syscalls
    weights: Counter[str] = Counter()
    for path in leads.paths:
        weights[path.activity] += path.weight
    heaviest = sorted(rows, key=lambda name: -weights[name])
    idlest = sorted((name for name in rows if idle_time(rows[name], survey)), key=lambda name: -rows[name].time_ns)
    chosen = list(dict.fromkeys([*list(rows)[:1], *idlest[:1], *heaviest]))[:most]
    rest = SyscallTotals()
    for name in rows.keys() - chosen:
        rest.absorb({OTHER: rows[name]})
    cells = [
        (name, row.count, row.errors, format_duration(row.time_ns - idle), _duration(idle), *results(row))
        for name, row in ({name: rows[name] for name in heaviest if name in chosen} | rest.finish()).items()
        for idle in [idle_time(row, survey)]
    ]
    header = ("syscall", "count", "errors", "time", "idle", "bytes", "failed with")
    return without_empty_columns(Listing("Syscalls", header, cells, (0, 6)))


def survey_commands(survey: Survey, most: int) -> Listing:
    """List the commands whose processes have lived the longest, if there are several."""
    named = [row for row in survey.commands if row.name is not None]
    named.sort(key=lambda row: (row.wall_ns or 0, row.syscall_count), reverse=True)
    rest = [*named[most:], *(row for row in survey.commands if row.name is None)]
    summed = SurveyCommand(
        OTHER, 0, sum(row.syscall_count for row in rest), True, sum(row.wall_ns or 0 for row in rest)
    )
    rows = [*named[:most], *([summed] if rest else [])] if len(survey.commands) > 1 else []
    cells = [(row.name or '""', _duration(row.wall_ns), row.syscall_count) for row in rows]
    return without_empty_columns(
        Listing("By command", ("command", "wall time", "syscalls"), cells, (0,), len(named[most:]))
    )


def survey_functions(leads: Leads, most: int) -> Listing:
    ranked = leads.ranked(most)
    has_one_module = len({lead.function.module for lead in ranked if lead.function}) <= 1
    rows = [
        (
            shortened(lead.name if has_one_module else _with_module(lead), _WIDEST_NAME),
            format_duration(lead.time_ns),
            f"{lead.time_ns / (leads.time_ns or 1):.0%}",
            _duration(sum(path.time_ns for path in lead.charged)),
            lead.syscall_count,
            Wordings(lead.shares[-2:]),
        )
        for lead in ranked
    ]
    header = ("function", "time", "share", "itself", "syscalls", "time went on")
    return without_empty_columns(Listing("Functions that take the time", header, rows, (0, 5)))


def _with_module(lead: Lead) -> str:
    func = (lead.function and lead.function.func) or ""
    return func if func.endswith(f":{lead.name}") and len(func) <= _WIDEST_NAME else lead.name


def still_waiting(leads: Leads) -> Block:
    """Name the place at which threads had been held up the longest when the survey ended."""
    paths = [path for path in leads.paths if path.open_waits and path.time_ns > path.idle_ns]
    path = max(paths, key=lambda each: each.time_ns, default=None)
    if path is None or path.time_ns < _NOTABLE_SHARE * leads.time_ns:
        return []
    mean = format_duration((path.time_ns + path.idle_ns) // path.open_waits)
    said = f"At the end, {counted(path.open_waits, 'thread')} had been in {path.activity} for {mean}, from "
    return [said + shortened(leads.frames[path][-1], max(WIDTH - len(said), _WIDEST_NAME))]


def _idleness(leads: Leads) -> Block:
    idle = leads.idle()
    places = [shortened(name, _WIDEST_NAME) for name, ns in idle.most_common(3) if ns >= _NOTABLE_SHARE * idle.total()]
    said = f"Threads were idle for {format_duration(idle.total())}"
    wordings = [f"{said}, mostly in {each}" for each in shorter_lists(places) if each]
    return [first_to_fit([*wordings, said], WIDTH)] if idle else []


def _whole_tree(leads: Leads) -> Node:
    root = Node("")
    for path in leads.paths:
        _add(root, path, path.whole, path.sources)
    return root


def _brief_tree(leads: Leads) -> Node:
    root = Node("")
    for path, frames in leads.frames.items():
        if path.weight:
            _add(root, path, list(frames), None)
    return root


def _add(root: Node, path: Path, frames: list[str] | None, sources: list[list[str]] | None) -> None:
    syscall = path.activity if path.syscall_count and path.whole else None
    nodes = call_tree.add(root, StackRow(frames, syscall, path.syscall_count, path.time_ns, sources))
    nodes[-1].own_ns += path.time_ns * path.is_sampled
    for node in nodes:
        node.rank = (node.rank or 0) + path.weight


def _duration(nanoseconds: int | None) -> str:
    return format_duration(nanoseconds) if nanoseconds else ""
