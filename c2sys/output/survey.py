"""A survey, for people: its headline, its tables, and the command that follows it up."""

from collections.abc import Iterator, Sequence

from c2sys.base.masking import MASK
from c2sys.base.units import counted, format_duration
from c2sys.engines.catalog import PTRACE
from c2sys.output import call_tree, listings, pruning
from c2sys.output.blocks import MOST_TREE_LINES, Block, file_blocks, listed
from c2sys.output.leads import Leads, next_command
from c2sys.output.listings import OTHER, Listing, results, without_empty_columns
from c2sys.output.tables import syscall_list
from c2sys.report.commands import command_words
from c2sys.report.model import Run, Survey
from c2sys.report.sums import SyscallTotals

# A survey is to fit one screen.
_SURVEY_SYSCALLS, _SURVEY_FUNCTIONS, _SURVEY_TREE_LINES, _SURVEY_COMMANDS = 6, 8, 12, 3


def survey_headline(survey: Survey, runs: list[Run]) -> str:
    rows = survey.syscalls.values()
    threads = [row for row in survey.threads if not row.other]
    who = "over " * (len(threads) < len(survey.threads)) + counted(len(threads), "thread")
    processes = len({(row.run, row.pid) for row in threads})
    who += f" of {processes} processes" if processes > 1 else ""
    wait = sum(row.wait_ns for row in rows)
    work = max(sum(row.time_ns for row in rows) - wait, 0)
    duration = format_duration(sum(run.duration_ns for run in runs))
    if not survey.syscall_count:
        return f"Survey: no syscall ended in {duration}"
    times = (f"{format_duration(wait)} of waiting, " if wait else "") + f"{format_duration(work)} of work"
    times += " and tracing" * any(PTRACE in (run.engines or [run.engine]) for run in runs)
    return f"Survey: {counted(survey.syscall_count, 'syscall')} by {who} in {duration}; {times}"


def survey_blocks(survey: Survey, leads: Leads, runs: list[Run], long_tree: bool) -> Iterator[Block]:
    yield [survey_headline(survey, runs)]
    yield listed(survey_syscalls(survey, _SURVEY_SYSCALLS))[1:]
    for listing in listings.callers([], survey.commands, _SURVEY_COMMANDS, has_calls=False):
        yield listed(listing._replace(unlisted=0))[1:]
    yield listed(survey_functions(survey, leads, _SURVEY_FUNCTIONS))
    if survey.stacks and long_tree:
        yield ["Call tree:", *pruning.render(call_tree.build(survey.stacks), MOST_TREE_LINES)]
    elif survey.stacks:
        yield ["Call tree:", *pruning.render_briefly(call_tree.build(leads.stacks()), _SURVEY_TREE_LINES)]
    yield from file_blocks(survey.files, survey.findings)


def next_step(leads: Leads, run: Run, command: Sequence[str] = ()) -> Block:
    if function := leads.next_function(is_attached=not run.command):
        words = command or command_words(run)
        gaps = f", with each {MASK} filled in" if not command and any(MASK in word for word in words) else ""
        return [f"Next, see what each call of {function.name} does{gaps}:", f"  {next_command(function, run, words)}"]
    if run.command or run.options.children:
        return []
    pids = ",".join(map(str, run.pids))
    return ["Next, give it work to do, and take in the children that it already has:", f"  c2sys --children -p {pids}"]


def survey_syscalls(survey: Survey, most: int) -> Listing:
    """The commonest, and the one that took the most work."""
    rows = survey.syscalls
    rest = SyscallTotals()
    slowest = sorted(rows, key=lambda name: rows[name].wait_ns - rows[name].time_ns)[:1]
    chosen = list(dict.fromkeys([*slowest, *rows]))[:most]
    for name in rows.keys() - chosen:
        rest.absorb({OTHER: rows[name]})
    cells = [
        (name, row.count, row.errors, *_times(row.time_ns, row.wait_ns), *results(row))
        for name, row in ({name: row for name, row in rows.items() if name in chosen} | rest.finish()).items()
    ]
    header = ("syscall", "count", "errors", "work", "waiting", "bytes", "failed with")
    return without_empty_columns(Listing("Syscalls", header, cells, (0, 6)))


def survey_functions(survey: Survey, leads: Leads, most: int) -> Listing:
    ranked = leads.ranked(most)
    is_one_module = len({row.module for row in ranked}) == 1
    rows = [
        (
            row.name if is_one_module else row.func,
            row.syscall_count,
            f"{row.syscall_count / (survey.syscall_count or 1):.0%}",
            leads.direct_syscalls(row),
            *_times(row.time_ns, row.wait_ns),
            syscall_list(row.syscalls, 2),
        )
        for row in ranked
    ]
    header = ("function", "syscalls", "share", "itself", "work", "waiting", "which")
    return without_empty_columns(Listing("Functions that cause them", header, rows, (0, 6)))


def _times(time_ns: int, wait_ns: int) -> tuple[str, str]:
    return format_duration(max(time_ns - wait_ns, 0)), format_duration(wait_ns) if wait_ns else ""
