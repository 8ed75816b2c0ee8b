"""Bringing the kernel's sums, open calls and lines over to the recorder."""

import os
import time
from ctypes import c_uint32, sizeof
from itertools import compress

from c2sys.arch import syscall_numbers
from c2sys.base.text import decode
from c2sys.base.units import counted
from c2sys.base.words import WORD_MASK, signed
from c2sys.engines import caveats
from c2sys.engines.bpf import layout
from c2sys.engines.bpf.layout import LabelState
from c2sys.engines.bpf.program import Program
from c2sys.engines.interface import OpenCall
from c2sys.probes.labels import recipe as labels
from c2sys.probes.labels.recipe import Form, Recipe
from c2sys.protocol.messages import CallEnded
from c2sys.report.histogram import Histogram
from c2sys.report.model import OUTCOMES
from c2sys.report.tally import SyscallCount
from c2sys.tracer.recorder import Call, Caller, Recorder

_FIXED_LABELS = {
    LabelState.UNAVAILABLE: labels.UNAVAILABLE,
    LabelState.UNREADABLE: labels.UNREADABLE,
    LabelState.NULL: labels.NULL,
    LabelState.NOT_RETURNED: labels.NOT_RETURNED,
}
_ABANDONED = 1  # A ticket that no frame has, and that keeps the record from being used again.


def syscall_name(identity: int) -> str:
    if identity >> 16 == layout.COMPAT_FLAG >> 16:
        return syscall_numbers.name_of(identity & 0xFFFF, is_32_bit=True)
    return syscall_numbers.name_of(signed(identity, 32))


class Results:
    def __init__(self, program: Program, recorder: Recorder) -> None:
        self._recorder = recorder
        self.shared = layout.Shared.from_buffer(program.map(".bss").view(sizeof(layout.Shared)))
        pool = program.map("pool").view(layout.POOL_SIZE * sizeof(layout.Call))
        self._pool = (layout.Call * layout.POOL_SIZE).from_buffer(pool)
        self._tickets = memoryview(pool).cast("Q")[:: sizeof(layout.Call) // 8]
        self._groups, self._latencies = program.map("groups"), program.map("latencies")
        self._goroutines, self._recipe_map = program.map("goroutines"), program.map("recipes")
        self._lines = program.ring("lines")
        self._functions: dict[str, int] = {}
        self._names: list[str] = []
        self._recipes: list[Recipe] = []
        self._dropped = 0

    def function_number(self, name: str) -> int:
        if name not in self._functions:
            self._functions[name] = len(self._names)
            self._names.append(name)
        return self._functions[name]

    def recipe_number(self, recipe: Recipe | None) -> int:
        if recipe is None:
            return 0
        if recipe not in self._recipes:
            self._recipes.append(recipe)
            self._recipe_map.put(c_uint32(len(self._recipes)), _packed(recipe))
        return self._recipes.index(recipe) + 1

    def records(self, pid: int) -> list[layout.Call]:
        """The open calls of a process. Those of a stopped thread may be changed."""
        used = self._tickets[: min(self.shared.next_call + 1, layout.POOL_SIZE)]
        found = (self._pool[index] for index in compress(range(len(used)), used))
        return sorted(
            (each for each in found if each.pid == pid and each.ticket != _ABANDONED), key=lambda each: each.start
        )

    def open_call(self, record: layout.Call) -> OpenCall:
        call = Call(self._names[record.function])
        call.label = self._label(record.label)
        for row in record.rows[: record.row_count]:
            known = call.syscalls.setdefault(syscall_name(row.id), SyscallCount())
            known.count, known.errors, known.time_ns = (
                known.count + row.count,
                known.errors + row.errors,
                known.time_ns + row.time,
            )
        return OpenCall(
            call, Caller(record.pid, record.tid, decode(record.thread_name), decode(record.command)), record.start
        )

    def exit(self, record: layout.Call, now: int) -> None:
        """The kernel never hears that a thread has ended; the tracer does."""
        call, caller, start, _ = self.open_call(record)
        if self.shared.call_limit:
            self.collect()
        self._recorder.finish(call, caller, "exited", start, now)
        self.shared.call_limit -= self.shared.call_limit > 1
        if record.owner.goroutine:
            self._goroutines.delete(record.owner)
        record.ticket = 0

    def abandon(self, pid: int) -> list[layout.Call]:
        """The kernel leaves these records as they are from now on."""
        records = self.records(pid)
        for record in records:
            record.ticket = record.ticket and _ABANDONED
        return [record for record in records if record.ticket == _ABANDONED]

    def take_lines(self) -> None:
        self._recorder.outbox.events.extend(
            CallEnded(line.pid, line.tid, self._names[line.function], OUTCOMES[line.outcome], line.syscalls,
                      line.start, line.latency, self._label(line.label))
            for line in self._lines.take(layout.Line)
        )  # fmt: skip
        dropped = self.shared.dropped_lines
        self._recorder.outbox.dropped += dropped - self._dropped
        self._dropped = dropped

    def collect(self) -> None:
        shared, old = self.shared, self.shared.epoch
        if shared.groups[old]:
            shared.epoch = old ^ 1
            os.sched_yield()  # The new epoch must be visible before the old one's users are counted.
            while shared.busy[old]:
                time.sleep(0.0001)
            self._empty(old)
            shared.groups[old] = 0
        self.take_lines()
        self._warn()

    def _empty(self, epoch: int) -> None:
        for key in [key for key in self._groups.keys(layout.GroupKey) if key.epoch == epoch]:
            if group := self._groups.get(key, layout.Call):
                call, caller, *_ = self.open_call(group)
                self._recorder.add_alike(call, caller, OUTCOMES[group.outcome], group.calls)
            self._groups.delete(key)
        for key in [key for key in self._latencies.keys(layout.GroupKey) if key.epoch == epoch]:
            if (row := self._latencies.get(key, layout.Latency)) and row.count:
                bucket = Histogram(row.count, row.sum, ~row.inverted_min & WORD_MASK, row.max, {key.hash: row.count})
                self._recorder.tally(self._names[key.function]).latency.add(bucket)
            self._latencies.delete(key)

    def _warn(self) -> None:
        shared = self.shared
        if shared.switched_function:
            caveats.stack_switch(self._recorder, self._names[shared.switched_function - 1])
        if shared.lost_calls or shared.lost_syscalls:
            self._recorder.warn(
                "lost",
                f"{counted(shared.lost_calls, 'call')} and {counted(shared.lost_syscalls, 'syscall')} were lost to "
                f"full maps (at most {layout.MOST_FRAMES} nested functions, {layout.MOST_ROWS} kinds of syscall in a "
                f"call, {layout.POOL_SIZE} open calls); trace fewer functions, or use the ptrace engine",
                replace=True,
            )

    def _label(self, label: layout.Label) -> str | None:
        if not self.shared.has_label or label.state == LabelState.LEFT_OUT:
            return None
        if label.state in _FIXED_LABELS:
            return _FIXED_LABELS[label.state]
        recipe, data = self._recipes[int(label.recipe) - 1], bytes(label.data)
        if label.state == LabelState.NUMBER:
            return recipe.show_number(int.from_bytes(data[:8], "little"))
        data = data[: label.length]
        return labels.show_string(data.partition(b"\0")[0] if recipe.form is Form.C_STRING else data)


def _packed(recipe: Recipe) -> layout.Recipe:
    packed = layout.Recipe(
        offset=recipe.offset,
        length_distance=recipe.length_distance,
        load_count=len(recipe.loads),
        first_register=recipe.register,
        length_register=0 if recipe.length_register is None else recipe.length_register + 1,
        form=recipe.form,
        size=recipe.size,
        longest=recipe.longest,
        at_return=recipe.at_return,
    )
    packed.loads[: len(recipe.loads)] = recipe.loads
    return packed
