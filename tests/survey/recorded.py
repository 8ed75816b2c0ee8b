"""Surveys made of records, with no process, so that every time is known."""

from reports import make_report
from support import checked

from c2sys.output import summary
from c2sys.protocol.request import Mode, Request
from c2sys.records import Caller, Frame, Lifetime, Sample, Stack, Syscalls
from c2sys.report.model import FunctionId
from c2sys.report.warnings import Warnings
from c2sys.tracer.recorder import Recorder

MS = 1_000_000
MAIN = "_start __libc_start_main main"
THREAD = "clone3 start_thread"


def frame(name):
    """`NAME@FILE` is in another file than the program, and `NAME@` in none. A ~ stands for a space."""
    name, has_file, module = name.replace("~", " ").partition("@")
    module = module if has_file else "/bin/prog"
    func = name if name.startswith("py:") or "+0x" in name else f"{module.rpartition('/')[2]}:{name}"
    return Frame(name, function=FunctionId(name, module, func) if module else None)


class Recorded:
    """Takes stacks as names with spaces between them. A run is an attach unless it has a command."""

    def __init__(self, command=None):
        self.sink = Recorder(Request((), mode=Mode.SURVEY), Warnings())
        self.command = command
        self.sink.add_lifetime(Lifetime(7, "prog", 0, is_command=bool(command)))

    def work(self, frames, syscall, count, ms, pid=7, **facts):
        stack = Stack(tuple(map(frame, frames.split())))
        caller = Caller(pid, pid, "prog", "prog")
        self.sink.add_syscalls(Syscalls(syscall, caller, (), [stack], count=count, time_ns=int(ms * MS), **facts))
        return self

    def wait(self, frames, syscall, count, ms, **facts):
        return self.work(frames, syscall, count, ms, is_wait=True, **facts)

    def still_waiting(self, frames, syscall, ms, **facts):
        stack = Stack(tuple(map(frame, frames.split())))
        caller = Caller(7, 7, "prog", "prog")
        self.sink.add_open_wait(Syscalls(syscall, caller, (), [stack], time_ns=ms * MS, is_wait=True, **facts))
        return self

    def lived(self, ms):
        self.sink.add_lifetime(Lifetime(7, "prog", ms * MS))
        return self

    def sample(self, frames, ms):
        self.sink.add_sample(Sample(Caller(7, 7, "prog", "prog"), Stack(tuple(map(frame, frames.split()))), ms * MS))
        return self

    def report(self):
        report = make_report([])
        report.functions = []
        report.runs[0].command, report.runs[0].engine = self.command, "inline"
        self.sink.add_to(report)
        checked(report.to_json())
        return report

    def text(self):
        return summary.render(self.report())

    def table(self):
        lines = self.text().partition("Functions that take the time:\n")[2].partition("\n\n")[0].splitlines()
        return [line.split("  ")[1] for line in lines[1:] if line.startswith("  ")]

    def leads(self):
        words = self.text().splitlines()[-1].partition(" -- ")[0].split()
        return [word.strip("'").removeprefix("prog:") for word in words if ":" in word or "+0x" in word]

    def idle(self):
        """The innermost frame of each stack that was idle."""
        return {row.frames[-1] for row in self.report().survey.stacks if row.idle_ns}
