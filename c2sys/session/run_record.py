"""The entry of `runs` that says where, when and how a report was made."""

import os
import time

from c2sys.arch import cpu
from c2sys.base.text import from_system
from c2sys.engines.catalog import AUTO, INLINE
from c2sys.linux import procfs
from c2sys.report.commands import with_command
from c2sys.report.model import Run, RunOptions
from c2sys.session.options import Options
from c2sys.version import VERSION


class RunRecord:
    """Notes when tracing begins and ends, and in which processes."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._ended: int | None = None
        self._programs = sorted({procfs.name(pid) for pid in options.pids} - {""})
        self.engines: dict[str, int] = {}
        self.begin(list(options.pids))

    def begin(self, pids: list[int]) -> None:
        self.pids, self._date, self._began = pids, time.gmtime(), time.monotonic_ns()

    def end(self, monotonic_ns: int) -> None:
        self._ended = monotonic_ns

    @property
    def elapsed_ns(self) -> int:
        return max((self._ended or time.monotonic_ns()) - self._began, 0)

    def _main_engine(self) -> str:
        """Name the engine that traced the most programs, or with none the one that would have."""
        asked = self._options.resolved_engine
        return max(sorted(self.engines), key=self.engines.__getitem__, default=INLINE if asked == AUTO else asked)

    def describe(self, exit_status: int | None = None) -> Run:
        options, system = self._options, os.uname()
        functions = [from_system(name) for name in dict.fromkeys(options.functions)]
        run = Run(
            version=VERSION,
            engine=self._main_engine(),
            engines=self.engines,
            arch=cpu.name,
            kernel=system.release,
            host=from_system(system.nodename),
            command=None,
            programs=self._programs or None,
            pids=self.pids,
            started=time.strftime("%Y-%m-%dT%H:%M:%SZ", self._date),
            duration_ns=self.elapsed_ns,
            exit_status=exit_status,
            options=RunOptions(
                functions=functions,
                syscalls=options.syscalls,
                label=options.label and from_system(options.label),
                follow=options.follow,
                overhead=options.overhead,
                label_mask=options.label_mask and from_system(options.label_mask),
                spawned=options.spawned,
                debuginfod=options.debuginfod,
                children=options.children,
                stops_for=options.stops_for(),
            ),
        )
        return with_command(run, options.command_words) if options.command else run
