"""Sampling events, and their ring buffers."""

import errno
import fcntl
import mmap
import os
import posix
import resource
import struct
import time

from c2sys.arch import cpu
from c2sys.base import unpatched
from c2sys.base.units import SECOND
from c2sys.errors import AttachError, Error
from c2sys.linux import procfs
from c2sys.linux.libc import open_event
from c2sys.linux.memory import PAGE_SIZE

_SOFTWARE, _CPU_CLOCK = 1, 0
# IP, TID, TIME, CALLCHAIN, REGS_USER, STACK_USER: records.py reads them in this order.
_SAMPLE_FIELDS = 0x1 | 0x2 | 0x4 | 0x20 | 0x1000 | 0x2000
_DISABLED, _INHERIT, _ENABLE_ON_EXEC = 1, 1 << 1, 1 << 12
_EXCLUDE_KERNEL = 1 << 5 | 1 << 6 | 1 << 21  # Its samples, the hypervisor's, and its part of a stack.
# mmap, comm, task, sample_id_all, mmap2, comm_exec, use_clockid.
_SIDE_BAND = sum(1 << bit for bit in (8, 9, 13, 18, 23, 24, 25))
_WAKE_AFTER = 1  # Samples.
_ATTRIBUTES = struct.Struct("IIQQQQQII24xQIi16x")
_DISABLE, _SET_OUTPUT = 0x2401, 0x2405
_HEAD, _TAIL = 128, 129  # Words of the ring's first page.
_RING_SIZES = (4 << 20, 512 << 10, 128 << 10)
STACK_BYTES = 16 << 10


class Ring:
    """Reads the buffer into which the kernel writes one CPU's records."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        for size in _RING_SIZES:
            try:
                self._memory = mmap.mmap(descriptor, PAGE_SIZE + size)
            except OSError:
                continue
            self._size = size
            self._words = memoryview(self._memory)[:PAGE_SIZE].cast("Q")
            return
        raise Error("cannot profile: no memory may be locked for samples; raise kernel.perf_event_mlock_kb")

    def take(self) -> bytes:
        head, tail = self._words[_HEAD], self._words[_TAIL]
        if head == tail:
            return b""
        os.fstat(self.descriptor)  # A syscall orders the reads of the head and of the data, on any CPU.
        start = PAGE_SIZE + tail % self._size
        data = self._memory[start : start + head - tail]
        data += self._memory[PAGE_SIZE : PAGE_SIZE + head - tail - len(data)]
        self._words[_TAIL] = head
        return data

    def close(self) -> None:
        self._words.release()
        self._memory.close()


class Sampler:
    """Opens an event for each thread on each CPU; new threads and children inherit theirs."""

    def __init__(self, pids: list[int], hz: int, from_exec: bool) -> None:
        self._period = SECOND // hz
        self._from_exec = from_exec
        self.sees_kernel = True
        self.rings: dict[int, Ring] = {}
        self._descriptors: list[int] = []
        # For each CPU, the events that may still be live. The last of each is waited on.
        self._live: dict[int, list[int]] = {}
        try:
            for pid in pids:
                self._add_process(pid)
        except BaseException:
            self.close()
            raise

    def _add_process(self, pid: int) -> None:
        tids = procfs.threads(pid)
        processors = range(os.sysconf("SC_NPROCESSORS_CONF"))
        _allow_descriptors(len(self._descriptors) + len(tids) * len(processors))
        if not [tid for tid in tids for processor in processors if self._add_event(pid, tid, processor)]:
            raise AttachError(f"cannot profile {pid}: there is no such process; find its id with pgrep")

    def _add_event(self, pid: int, tid: int, processor: int) -> bool:
        try:
            descriptor = open_event(self._attributes(), tid, processor)
        except OSError as error:
            if error.errno in (errno.ESRCH, errno.ENODEV):  # The thread has gone, or the CPU is offline.
                return False
            if not isinstance(error, PermissionError) or not self.sees_kernel:
                raise _refusal(pid, error) from None
            self.sees_kernel = False
            return self._add_event(pid, tid, processor)
        self._descriptors.append(descriptor)
        self._live.setdefault(processor, []).append(descriptor)
        if processor in self.rings:
            fcntl.ioctl(descriptor, _SET_OUTPUT, self.rings[processor].descriptor)
        else:
            self.rings[processor] = Ring(descriptor)
        return True

    def _attributes(self) -> bytes:
        flags = _INHERIT | _SIDE_BAND | (0 if self.sees_kernel else _EXCLUDE_KERNEL)
        flags |= _DISABLED | _ENABLE_ON_EXEC if self._from_exec else 0
        head = (_SOFTWARE, _ATTRIBUTES.size, _CPU_CLOCK, self._period, _SAMPLE_FIELDS, 0, flags, _WAKE_AFTER, 0)
        return _ATTRIBUTES.pack(*head, cpu.perf_register_mask, STACK_BYTES, time.CLOCK_MONOTONIC)

    def wait(self, seconds: float) -> None:
        """Wait until a sample comes. Any event of a ring tells of that, until its threads have gone."""
        waited = {events[-1]: events for events in self._live.values() if events}
        poll = unpatched.poll()
        for descriptor in waited:
            poll.register(descriptor, unpatched.POLLIN)
        for descriptor, happened in poll.poll(seconds * 1000):
            if happened & ~unpatched.POLLIN:
                waited[descriptor].pop()

    def disable(self) -> None:
        for descriptor in self._descriptors:
            fcntl.ioctl(descriptor, _DISABLE, 0)

    def close(self) -> None:
        while self.rings:
            self.rings.popitem()[1].close()
        while self._descriptors:
            posix.close(self._descriptors.pop())


def paranoia_advice(level: int) -> str:
    current = procfs.setting("kernel.perf_event_paranoid")
    return f"kernel.perf_event_paranoid is {current}; run as root, or set it to {level} with sysctl"


def _allow_descriptors(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if count + 512 > soft:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(count + 1024, hard), hard))


def _refusal(pid: int, error: OSError) -> Error:
    paranoia = procfs.setting("kernel.perf_event_paranoid")
    if paranoia is None or error.errno in (errno.ENOSYS, errno.ENOENT):
        return Error("cannot profile: this kernel has no perf events; trace without --profile")
    if not isinstance(error, PermissionError):
        return Error(f"cannot profile {pid}: perf_event_open failed ({error.strerror}); check ulimit -n")
    if not os.access(f"/proc/{pid}/exe", os.F_OK):
        return AttachError(f"cannot profile {pid}: it is another user's, or privileged; run c2sys as root")
    if paranoia > 2:
        return Error(f"cannot profile: {paranoia_advice(2)}")
    return Error("cannot profile: a security policy forbids perf events; in a container, add CAP_PERFMON")
