"""--load: saved reports, shown, checked and exported again."""

from collections.abc import Callable
from dataclasses import fields

from c2sys.errors import UsageError
from c2sys.report.model import Report
from c2sys.report.whole_run import note_killed_commands
from c2sys.session.loading import load_reports
from c2sys.session.options import Options
from c2sys.session.outputs import Outputs

_APPLICABLE = (
    "output",
    "quiet",
    "json",
    "folded",
    "html",
    "metrics",
    "max",
    "baseline",
    "max_growth",
    "no_new_syscalls",
    "tree",
    "files",
    "slowest",
    "profile",
    "debug",
)


def replay(paths: tuple[str, ...], options: Options, notify: Callable[[str], None]) -> Report:
    for field in fields(options):
        if field.name not in _APPLICABLE and getattr(options, field.name) not in (field.default, []):
            name = {"pids": "pid", "follow": "no-follow", "command": ""}.get(field.name, field.name.replace("_", "-"))
            raise UsageError(f"--{name} needs a live run, which --load is not; give it when you record")
    options.check_growth()
    options.check_slowest()
    outputs = Outputs(options, notify, paths)
    report = load_reports(paths)
    if options.tree and not report.survey and all(function.stacks is None for function in report.functions):
        raise UsageError("the report has no call tree; record it with --tree")
    if options.files and all(entry.files is None for entry in ([report.survey] if report.survey else report.functions)):
        raise UsageError("the report has no table of files; record it with --files")
    if options.profile and report.profile is None:
        raise UsageError("the report has no profile; record it with --profile")
    if options.slowest is not None:
        _keep_slowest(report, options.slowest)
    if options.has_budgets:
        note_killed_commands(report)
    outputs.limits.require_comparable(report.runs[0])
    outputs.check_and_show(report)
    outputs.export(report)
    outputs.close()
    if outputs.failure:
        raise outputs.failure
    return report


def _keep_slowest(report: Report, most: int) -> None:
    """The runs say so too, since a later merge must know for how many calls each list had room."""
    for function in report.functions:
        function.slowest = function.slowest and function.slowest[:most]
    for run in report.runs:
        run.options.slowest = run.options.slowest and min(run.options.slowest, most)
