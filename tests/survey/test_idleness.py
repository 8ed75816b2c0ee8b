"""Which waits are those of a thread with nothing to do, and which hold work up."""

import pytest
from recorded import MAIN, MS, THREAD, Recorded

from c2sys.records import Lifetime
from c2sys.syscalls.files import File

ACCEPTED, CONNECTED, PIPE = File("socket:[1]", None, "/run/a"), File("socket:[2]", "/run/b"), File("pipe:[3]")


@pytest.mark.explains
@pytest.mark.parametrize(
    "job", ["pause_a_while", "update_table", "update_file", "ask_backend", "poll_backend", "run_child"]
)
def test_what_holds_a_pools_jobs_up_is_not_idle(lab, job):
    lab.compile("held_up.c")
    stacks = lab.trace(command=["./prog", job])["survey"]["stacks"]

    def total(function, key):
        return sum(row.get(key, 0) for row in stacks if function in row["frames"])

    # The child has nothing to do but sleep.
    stacks = [row for row in stacks if not ("run_child" in row["frames"] and "usleep" in row["frames"])]
    assert total(job, "idle_ns") == 0 < total(job, "wait_ns")
    assert total("nap", "idle_ns") == total("nap", "time_ns") > 0
    assert total("pthread_cond_wait", "idle_ns") > 0
    assert job in lab.text.partition("Functions that take the time:")[2].partition("Threads were idle")[0]


def test_a_thread_for_each_connection_is_held_up_by_a_sleep_though_its_request_was_there():
    survey = Recorded().work(f"{THREAD} serve", "recvfrom", 9, 1).wait(f"{THREAD} serve handle", "nanosleep", 9, 90)
    assert survey.idle() == set()


def test_a_housekeeper_is_idle_in_its_sleep_but_not_while_it_waits_for_a_server():
    survey = Recorded().wait(f"{THREAD} tidy", "nanosleep", 9, 900).wait(f"{THREAD} tidy upload", "poll", 9, 90)
    survey.wait(f"{THREAD} watch nap", "nanosleep", 9, 900)
    survey.work(f"{THREAD} watch check", "openat", 9, 1).work(f"{THREAD} watch check", "read", 9, 1)
    assert survey.idle() == {"tidy", "nap"}


def test_threads_that_begin_in_one_helper_are_judged_apart():
    survey = Recorded().wait(f"{THREAD} g_thread_proxy log", "futex", 9, 900)
    assert survey.wait(f"{THREAD} g_thread_proxy tidy nap", "nanosleep", 9, 900).idle() == {"log", "nap"}


def test_a_helper_whose_name_says_nothing_does_not_make_a_housekeeper_look_held_up():
    pool, survey = f"{THREAD} guarded worker", Recorded().lived(1000)
    survey.wait(f"{pool} take", "futex", 500, 2000).work(f"{pool} handle", "write", 500, 1)
    survey.wait(f"{pool} handle retry", "nanosleep", 9, 990).wait(f"{THREAD} guarded tidy nap", "nanosleep", 5, 990)
    assert survey.idle() == {"take", "nap"}


@pytest.mark.parametrize("closure", ["std::thread::_State_impl::_M_run", "std::sys::__rust_begin_short_backtrace"])
@pytest.mark.parametrize("take", ["take", "syscall"], ids=["in a function", "inlined"])
@pytest.mark.parametrize(("sleeps", "ms"), [(9, 300), (500, 990)], ids=["now and then", "in every job"])
def test_closures_that_run_a_pool_and_a_housekeeper_are_told_apart(closure, take, sleeps, ms):
    start, survey = f"{THREAD} {closure}", Recorded().lived(1000)
    survey.wait(f"{start} {take}", "futex", 500, 2000).wait(f"{start} handle retry", "nanosleep", sleeps, ms)
    assert survey.wait(f"{start} tidy nap", "nanosleep", 5, 990).idle() == {take, "nap"}


def test_workers_that_queue_for_a_channel_are_idle():
    lock = "std::sys::sync::mutex::Mutex::lock_contended"
    survey = Recorded().wait(f"{THREAD} work std::sync::mpmc::Channel::recv syscall", "futex", 99, 900)
    survey.wait(f"{THREAD} work {lock}", "futex", 99, 1800).wait(f"{THREAD} work count {lock}", "futex", 9, 90)
    assert survey.leads() == ["count"]


def test_a_python_thread_that_joins_another_is_idle():
    main, library = f"{MAIN} py:app.<module>@/srv/app.py", "@/usr/lib/python3.11/threading.py"
    joins = f"{main} py:threading.Thread.join{library} py:threading.Thread._wait_for_tstate_lock{library}"
    assert Recorded().wait(joins, "futex", 1, 900).idle()


def test_a_wait_at_the_start_does_not_make_the_loop_a_job():
    survey = Recorded().wait(MAIN, "futex", 4, 2).wait(f"{MAIN} run loop", "poll", 900, 9000)
    assert "loop" in survey.idle()


def test_a_poll_for_a_request_is_idle_and_one_for_a_backend_is_not():
    survey = Recorded().wait(f"{MAIN} serve receive", "recvfrom", 9, 9, waited_on=ACCEPTED)
    survey.wait(f"{MAIN} serve receive until_readable", "poll", 9, 900)
    survey.work(f"{MAIN} serve handle query", "sendto", 9, 1).wait(f"{MAIN} serve handle query", "poll", 9, 900)
    assert survey.idle() == {"receive", "until_readable"}


def test_a_read_for_which_an_event_loop_has_polled_is_work_however_slow():
    survey = Recorded().wait(f"{MAIN} loop", "epoll_wait", 9, 900)
    assert survey.wait(f"{MAIN} loop receive", "read", 9, 9, waited_on=ACCEPTED).idle() == {"loop"}


@pytest.mark.parametrize(("file", "is_idle"), [(CONNECTED, False), (ACCEPTED, True), (PIPE, True)])
def test_a_read_holds_work_up_on_a_socket_that_the_program_has_connected(file, is_idle):
    assert bool(Recorded().wait(f"{MAIN} receive", "read", 9, 900, waited_on=file).idle()) == is_idle


@pytest.mark.parametrize(("first", "is_idle"), [("connect", False), ("listen", True)])
def test_the_main_thread_of_a_command_has_a_job_unless_it_serves(first, is_idle):
    survey = Recorded(["./prog"]).work(MAIN, first, 1, 0.01).wait(f"{MAIN} run", "epoll_wait", 9, 900)
    assert bool(survey.idle()) == is_idle


@pytest.mark.parametrize(("frames", "sleeps", "is_idle"), [("", 1, False), ("", 9, True), ("retry", 9, False)])
def test_a_commands_sleep_holds_it_up_unless_main_paces_a_loop_with_it(frames, sleeps, is_idle):
    assert bool(Recorded(["./prog"]).wait(f"{MAIN} {frames}", "nanosleep", sleeps, 900).idle()) == is_idle


def test_a_master_is_idle_while_its_workers_run():
    survey = Recorded(["./prog"]).work(MAIN, "clone", 4, 1).wait(MAIN, "nanosleep", 1, 900)
    assert survey.wait(f"{MAIN} reap", "wait4", 4, 900).idle() == {"main", "reap"}


def test_an_idle_python_thread_is_still_idle_while_it_waits_for_the_gil():
    tidy, work = (f"{THREAD} py:app.{name}@/srv/app.py" for name in ("tidy", "work"))
    survey = Recorded().wait(f"{tidy} clock_nanosleep", "clock_nanosleep", 9, 90)
    survey.wait(f"{tidy} pthread_cond_timedwait", "futex", 9, 45).wait(f"{work} pthread_cond_timedwait", "futex", 9, 7)
    assert survey.report().survey.idle_ns == 135 * MS


def test_little_is_kept_of_many_processes_and_their_idle_time_is_whole():
    survey = Recorded()
    for pid in range(100, 12_100):
        survey.wait(f"{MAIN} reap", "wait4", 1, 1, pid=pid)
        survey.sink.add_lifetime(Lifetime(pid, "prog", MS, has_ended=True))
    (kept,) = [each._processes for each in survey.sink.analyses if hasattr(each, "_processes")]
    assert len(kept) < 6000 and survey.report().survey.idle_ns == 12_000 * MS
