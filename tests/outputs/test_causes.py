"""The words for what time went on."""

import pytest
from timed_reports import KEYS, MS, SYNC, US, call, long_syscall

from c2sys.output.causes import slow_call_cause, time_went_on

LOCK = "run LockAcquireExtended postgres+0x1234 ProcSleep WaitLatch WaitEventSetWait epoll_wait"


@pytest.mark.parametrize(
    ("own", "syscalls", "expected"),
    [
        (61, {"write": 39}, "own code 61%, write 39%"),
        (2, {"fdatasync": 98}, "fdatasync 98%"),
        (10, {"read": 40, "": 30, "write": 20}, "read 40%, other syscalls 30%, write 20%"),
        (0, {}, ""),
    ],
)
def test_shares(own, syscalls, expected):
    assert time_went_on(own, syscalls) == expected


@pytest.mark.parametrize(
    ("own", "cpu", "expected"),
    [
        (42 * MS, 41_500 * US, "own code 42 ms, all on a CPU"),
        (42 * MS, 12 * MS, "own code 42 ms, 12 ms on a CPU"),
        (42 * MS, 300 * US, "own code 42 ms, under 1 ms on a CPU"),
        (42 * MS, None, "own code 42 ms"),
        (1900 * US, 0, "own code 1.9 ms"),
        (0, None, "own code 0 ns"),
    ],
)
def test_the_cpu_is_named_only_as_far_as_it_is_known(own, cpu, expected):
    assert slow_call_cause(call(own, cpu=cpu)) == expected


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        ([("f keys dictNext", 7), ("f keys match", 3)], "keys (hottest: dictNext)"),
        ([("f sort", 10)], "sort"),
        ([("f", 10)], "f"),
        ([("f a b c leaf", 10)], "b > c > leaf"),
        ([("f copy __memmove_avx", 10)], "copy (hottest: __memmove_avx)"),
        ([("f sort prog+0x10", 10)], "sort"),
        ([("f prog+0x10 libc.so.6+0x20", 10)], "prog+0x10 (hottest: libc.so.6+0x20)"),
        ([("f parse", 6), ("f print", 4)], "f (hottest: parse)"),
        ([("py:app.f py:app.g PyObject_Str", 10)], "py:app.g (hottest: PyObject_Str)"),
    ],
)
def test_own_code_is_in_the_function_that_its_samples_share(samples, expected):
    assert slow_call_cause(call(40 * MS, samples=samples)) == f"own code 40 ms, in {expected}"


def test_a_few_samples_do_not_speak_for_much_time_between_syscalls():
    scattered = call(400 * MS, samples=[("f sort", 2)], read=(5000, MS))
    assert slow_call_cause(scattered) == "own code 400 ms, partly in sort"


@pytest.mark.parametrize(
    ("stack", "expected"),
    [
        ("f save log_line fflush _IO_file_write write", "log_line"),
        ("f write", "f"),
        ("f commit pg_fdatasync fdatasync", "commit > pg_fdatasync"),
        (LOCK, "LockAcquireExtended > ProcSleep > WaitLatch > WaitEventSetWait"),
        ("f prog+0x10 prog+0x20 write", "prog+0x20"),
        ("main.f main.save os.(*File).Write syscall.write syscall.Syscall", "main.save"),
        ("py:app.f py:app.save os_write write", "py:app.save"),
    ],
)
def test_a_syscall_is_from_a_caller_that_a_user_would_know(stack, expected):
    slow = call(US, write=9 * MS, longest=[long_syscall("write", 9 * MS, stack, "anon_inode:[eventpoll]")])
    assert slow_call_cause(slow) == f"write 9.0 ms, from {expected}"


def test_a_place_is_blamed_only_for_the_time_that_was_seen_there():
    longest = [long_syscall("write", MS, f"f {name} write", f"/{name}") for name in "aab"]
    slow = call(US, write=(300, 40 * MS), longest=longest)
    assert slow_call_cause(slow) == "write x300 40 ms, of which 2.0 ms on /a, from a"


def test_two_large_parts_are_both_named():
    assert slow_call_cause(call(4 * MS, fsync=6 * MS, read=US)) == "fsync 6.0 ms; own code 4.0 ms"


def test_a_largest_part_that_is_small_does_not_stand_alone():
    spread = call(2 * MS, socket=3 * MS, connect=2 * MS - US, close=2 * MS - 2 * US, write=MS)
    assert slow_call_cause(spread) == "socket 3.0 ms; own code 2.0 ms"


def test_less_room_costs_the_least_useful_words_first():
    lock = call(US, epoll_wait=2000 * MS, longest=[long_syscall("epoll_wait", 2000 * MS, LOCK)])
    assert slow_call_cause(lock, 60) == "epoll_wait 2.0 s, from LockAcquireExtended > ProcSleep > ..."
    assert slow_call_cause(KEYS, 50) == "own code 42 ms, all on a CPU, in keysCommand"
    assert slow_call_cause(SYNC, 40) == "fdatasync 7.8 ms, from flush_log"
    assert all(len(slow_call_cause(each, room)) <= room for each in (lock, KEYS, SYNC) for room in range(3, 99))
