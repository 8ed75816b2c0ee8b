"""Telling the agent which thread is which. It knows a thread by its thread pointer, which costs no syscall."""

import ctypes
from collections.abc import Iterator
from time import monotonic_ns

from c2sys.engines.core import layout as core
from c2sys.engines.inline.agent import layout
from c2sys.engines.inline.agent.layout import AMBIGUOUS, NOBODY, UNBOUND, KnownThread, Table
from c2sys.engines.inline.agent.region import Region, home_of
from c2sys.linux import procfs, ptrace
from c2sys.records import Caller
from c2sys.tracee.tasks import Thread

_MANY_ENDED = 512
_BY_ID = 1 << 63


class Threads:
    """Hands out the region's records of threads, and keeps the bindings that lead to them."""

    def __init__(self, region: Region, own_threads: tuple[int, ...]) -> None:
        self._region = region
        self._state = region.state
        self._own_threads = own_threads
        # The agent may remember a version from an earlier attach. No tracer binds as often as the clock ticks.
        self._state.bindings_version = monotonic_ns()
        # Record 0 stands for every thread that has none.
        self.used = 1
        self._free: list[int] = []
        self._numbers: dict[Thread, int] = {}
        # The keys that lead to each thread, and each key's place in the index and its value there.
        self._keys: dict[Thread, set[int]] = {}
        self._places: dict[int, int] = {}
        self._values: dict[int, int] = {}
        # For each thread pointer that several threads have, those that took it from another.
        self._borrowers: dict[int, set[Thread]] = {}
        self._callers: dict[int, Caller] = {}
        # Threads that have ended, whose names the sums of this epoch, or of the last, may still need.
        self._ended: list[int] = []
        self._ended_earlier: list[int] = []
        self.is_overfull = False
        words, step = memoryview(self._state.threads).cast("B").cast("Q"), ctypes.sizeof(KnownThread) // 8
        self._stretches = words[KnownThread.stretch.offset // 8 :: step]
        self._stretch_counts = words[KnownThread.stretch_count.offset // 8 :: step]

    @property
    def has_records(self) -> bool:
        """Say whether any thread has ever had one. Until then nothing can have been counted."""
        return self.used > 1

    def number_of(self, thread: Thread) -> int:
        return self._numbers.get(thread, NOBODY)

    def known(self, thread: Thread) -> KnownThread | None:
        number = self.number_of(thread)
        return None if number == NOBODY else self._state.threads[number]

    def record_of(self, thread: Thread) -> core.Thread | None:
        known = self.known(thread)
        return known.thread if known else None

    def stretches(self) -> dict[Thread, int]:
        """Return each thread that the agent says is in its own code, with the number of that stretch."""
        numbers = self._stretches[: self.used].tolist()
        if not any(numbers):
            return {}
        return {thread: numbers[at] for thread, at in self._numbers.items() if at != NOBODY and numbers[at]}

    @property
    def stretch_count(self) -> int:
        """Say how many stretches the threads have begun."""
        return sum(self._stretch_counts[: self.used])

    def begin_stretch(self, thread: Thread) -> None:
        """Give a record to a running thread that has none. It cannot get to a syscall without asking for that."""
        self._numbers[thread] = self._new_record(thread, may_map=False)
        if known := self.known(thread):
            known.stretch = known.stretch_count = 1

    def first_argument(self, thread: Thread, pc: int, sp: int) -> int | None:
        """Return the first argument of the syscall that has just ended here, if the agent has noted it."""
        known = self.known(thread)
        return int(known.noted_first) if known and (known.noted_pc, known.noted_sp) == (pc, sp) else None

    def set_followed(self, thread: Thread, is_followed: bool) -> None:
        if known := self.known(thread):
            known.is_followed = is_followed

    def identify(self, thread: Thread, keys: set[int], may_map: bool = True) -> int:
        """Return the number of the thread's record, and bind to it each of the keys that no other thread shares."""
        if thread not in self._numbers:
            self._numbers[thread] = self._new_record(thread, may_map)
            if self._state.explains:  # It gets a record at its birth, and another thread may yet give it its name.
                thread.set_options(thread.options | ptrace.TRACE_EXIT)
        self._keys.setdefault(thread, set()).update(keys)
        for key in keys:
            if self._values.get(key) not in (AMBIGUOUS, self._numbers[thread]):
                self._bind(key, self._numbers[thread])
        return self._numbers[thread]

    def introduce(self, thread: Thread, pointer: int) -> None:
        """Give a record to a new thread that would ask for one at its first syscall, which saves a stop."""
        if self._state.identifies_all:
            is_known_by_id = not pointer or pointer in self._borrowers
            self.identify(thread, {_BY_ID | procfs.own_id(thread.status(), "NSpid") if is_known_by_id else pointer})

    def _new_record(self, thread: Thread, may_map: bool) -> int:
        if not thread.process.is_counted or thread.tid in self._own_threads:
            return NOBODY
        if not self._free and self._region.reserve(Table.THREADS, self.used + 1, thread if may_map else None):
            self._free.append(self.used)
            self.used += 1
        if not self._free:
            self.is_overfull = True
            return NOBODY
        number = self._free.pop()
        known = self._state.threads[number]
        ctypes.memset(ctypes.addressof(known), 0, ctypes.sizeof(known) - core.Stack.frames.size)
        known.thread.pid, known.thread.tid = thread.process.pid, thread.tid
        self.refresh_name(thread)
        return number

    def share(self, pointer: int, borrower: Thread) -> None:
        """Have the agent ask the kernel for the ids of threads with this thread pointer, since two of them have it."""
        self._borrowers.setdefault(pointer, set()).add(borrower)
        self._bind(pointer, AMBIGUOUS)

    def pass_on(self, pointer: int, heir: Thread) -> None:
        """Free a thread pointer for a new thread, since it may still lead to another's record.

        The kernel wakes a thread's joiner well before it tells the tracer of the death, and libc reuses the stack.
        """
        if self._values.get(pointer, UNBOUND) == UNBOUND:
            return
        owners = self._owners(pointer)
        if pointer in self._borrowers or not all(procfs.is_ending(owner.tid) for owner in owners):
            self.share(pointer, heir)
            return
        for owner in owners:
            self._keys[owner].remove(pointer)
        self._bind(pointer, UNBOUND)

    def _owners(self, pointer: int) -> list[Thread]:
        return [owner for owner, keys in self._keys.items() if pointer in keys]

    def end(self, thread: Thread) -> None:
        for key in self._keys.pop(thread, ()):
            if self._values.get(key) == self._numbers[thread]:
                self._bind(key, UNBOUND)
        if (number := self._numbers.pop(thread, NOBODY)) != NOBODY:
            self._free.append(number)
            self._ended.append(thread.tid)
        for pointer, borrowers in list(self._borrowers.items()):
            borrowers.discard(thread)
            if not borrowers:
                del self._borrowers[pointer]
                owners = self._owners(pointer)
                self._bind(pointer, self._numbers[owners[0]] if owners else UNBOUND)

    def _bind(self, key: int, value: int) -> None:
        """Point a key at a value. No entry is emptied, which would end other searches early, but one may be reused."""
        bindings = self._state.bindings
        place = self._places.get(key)
        if place is None:
            nearby = ((home_of(key) + step) % layout.THREAD_INDEX for step in range(layout.SEARCHED))
            place = next((at for at in nearby if not self._values.get(bindings[at].key)), None)
            if place is None:
                return  # The agent asks each time.
            self._places.pop(bindings[place].key, None)
            self._values.pop(bindings[place].key, None)
            bindings[place].key = key
            self._places[key] = place
        bindings[place].number = self._values[key] = value
        self._state.bindings_version += 1

    def caller(self, tid: int) -> Caller:
        return self._callers.get(tid) or Caller(0, 0, "", "")

    def refresh_name(self, thread: Thread) -> None:
        pid, name = thread.process.pid, procfs.name(thread.tid)
        if name or thread.tid not in self._callers:
            self._callers[thread.tid] = Caller(pid, thread.tid, name, name if pid == thread.tid else procfs.name(pid))

    def drop_name(self, thread: Thread) -> None:
        """Keep the name of a thread that has called exec from replacing its new one, since the sums may come later."""
        self._callers[thread.tid] = self.caller(thread.tid)._replace(thread_name="")

    def refresh_names(self, tids: set[int] | None = None) -> Iterator[None]:
        for thread in [each for each in self._numbers if tids is None or each.tid in tids]:
            yield
            if thread in self._numbers:
                self.refresh_name(thread)

    @property
    def has_many_ended(self) -> bool:
        return len(self._ended) > _MANY_ENDED

    def forget_ended(self) -> None:
        """Drop the names of ended threads that no sum can still need, now that an epoch has been emptied."""
        living = {thread.tid for thread in self._numbers}
        for tid in set(self._ended_earlier) - living:
            self._callers.pop(tid, None)
        self._ended_earlier, self._ended = self._ended, []
