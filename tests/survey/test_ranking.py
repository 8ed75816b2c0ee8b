"""What a survey lists and leads to, given the times."""

import json

import pytest
from recorded import MAIN, MS, THREAD, Recorded

import c2sys
from c2sys.output import summary
from c2sys.records import Lifetime
from c2sys.report.table import CAPS, ROOM

LOOP = f"{MAIN} loop"
COMMAND = f"{LOOP} read_query call"
PYTHON = "_start __libc_start_main py:app.<module>@/srv/app.py"
IMPORTER = "py:importlib._bootstrap._find_and_load@<frozen~importlib._bootstrap>"
LIBC = "/lib/libc.so.6"


def server():
    busy = Recorded().wait(LOOP, "epoll_wait", 900, 5000).work(f"{LOOP} reply", "write", 90_000, 700)
    return busy.work(f"{LOOP} read_query", "read", 90_000, 300)


def test_time_goes_before_counts():
    survey = Recorded().work(f"{MAIN} chatter", "getppid", 3000, 1).work(f"{MAIN} load", "read", 30, 300)
    assert (survey.table(), survey.leads()) == (["load", "chatter"], ["load"])


@pytest.mark.parametrize(("often_ms", "seldom_ms"), [(1, 2), (2, 1), (1, 12), (1000, 1100)])
def test_counts_decide_where_times_are_alike(often_ms, seldom_ms):
    survey = Recorded().work(f"{MAIN} often", "read", 90_000, often_ms).work(f"{MAIN} seldom", "read", 9000, seldom_ms)
    assert (survey.table(), survey.leads()) == (["often", "seldom"], ["often"])


def test_callers_are_listed_too_but_of_a_chain_only_the_innermost():
    survey = Recorded().work(f"{MAIN} run commit sync_once", "fdatasync", 240, 24)
    survey.work(f"{MAIN} checkpoint sync_once", "fdatasync", 60, 6).work(f"{THREAD} scan", "read", 120, 12)
    assert survey.table() == ["sync_once", "commit", "scan", "checkpoint"]


def test_an_idle_loop_is_neither_listed_nor_a_lead():
    survey = server()
    assert (survey.table(), survey.leads()) == (["reply", "read_query"], ["reply"])
    assert "Threads were idle for 5.0 s, mostly in loop" in survey.text()


def test_a_stretch_of_own_code_leads_to_the_function_that_spans_it():
    survey = server().sample(f"{COMMAND} keys next_key", 70).sample(f"{COMMAND} keys matches", 15)
    survey.sample(f"{COMMAND} keys", 5).sample(f"{COMMAND} set", 4).work(f"{COMMAND} keys allocate", "mmap", 1, 0.01)
    assert survey.leads() == ["keys", "reply"]
    assert "keys" in survey.table() and "next_key" not in survey.table()
    assert "94 ms in own code" in survey.text()


def test_the_steps_of_one_stretch_are_no_leads_though_their_caller_makes_syscalls():
    survey = server().sample(f"{LOOP} read_query hash", 60).sample(f"{LOOP} read_query compare", 40)
    assert survey.leads() == ["read_query", "reply"]


def test_each_stretch_under_main_is_its_own():
    survey = Recorded(["./prog"]).sample(f"{MAIN} parse", 200).sample(f"{MAIN} solve", 700)
    assert (survey.table(), survey.leads()) == (["solve", "parse"], ["solve"])
    rows = {row.name: (row.syscall_count, row.own_ns) for row in survey.report().survey.functions}
    assert (rows["solve"], rows["main"]) == ((0, 700 * MS), (0, 900 * MS))


@pytest.mark.parametrize(("ms", "leads"), [(2000, ["flush"]), (200, ["flush", "reply"]), (5, ["reply"])])
def test_slow_syscalls_lead_if_they_are_a_fair_share(ms, leads):
    assert server().work(f"{LOOP} flush", "fdatasync", ms, ms).leads() == leads


def test_a_quick_write_that_now_and_then_loses_its_cpu_is_no_stall():
    survey = server().wait(f"{LOOP} reply", "write", 200, 400).sample(f"{COMMAND} keys", 50)
    assert survey.leads() == ["keys", "reply"] and "blocked" not in survey.text()


@pytest.mark.parametrize(
    ("holder", "lead"), [("LockAcquire ProcSleep", "LockAcquire"), ("AwaitStandby", "AwaitStandby")]
)
def test_a_wait_leads_past_the_helpers_that_idle_processes_use_too(holder, lead):
    survey = Recorded().wait(f"{MAIN} Master", "pselect6", 3, 9000)
    survey.wait(f"{MAIN} Master Checkpointer WaitLatch Wait", "epoll_wait", 5, 9000, pid=8)
    survey.wait(f"{MAIN} Master Backend ReadCommand Receive Wait", "epoll_wait", 50, 8000, pid=9)
    survey.wait(f"{MAIN} Master Backend Query Update {holder} WaitLatch Wait", "epoll_wait", 4, 900, pid=9)
    assert survey.leads() == [lead]


def test_the_start_of_a_thread_is_mostly_tracing_and_so_ranks_by_its_count():
    survey = Recorded().work(f"{MAIN} start_pool", "clone3", 6, 90).work(f"{THREAD} scan", "read", 3000, 5)
    assert survey.leads() == ["scan"] and "5.0 ms in syscalls, 90 ms in exec, clone3 or sigreturn" in survey.text()


def test_a_function_with_no_name_gives_way_to_its_caller():
    assert Recorded().work(f"{MAIN} save prog+0x10", "write", 9, 90).leads() == ["save"]


def test_imports_go_by_their_modules():
    asyncio = f"{PYTHON} {IMPORTER} py:asyncio.<module>@/usr/lib/python3.11/asyncio/__init__.py {IMPORTER}"
    ssl = f"{asyncio} py:ssl.<module>@/usr/lib/python3.11/ssl.py {IMPORTER}"
    survey = Recorded(["python3"]).work(asyncio, "newfstatat", 700, 7).work(f"{PYTHON} {IMPORTER}", "openat", 90, 1)
    survey.work(f"{ssl} OPENSSL_init@/lib/libcrypto.so.3", "read", 200, 3)
    assert survey.table() == ["import asyncio", "import ssl", "(finding modules to import)"]
    assert survey.leads() == ["py:asyncio.<module>"]


def test_a_cython_function_is_the_programs_own():
    frames = f"{PYTHON} __Pyx_Call@/srv/log.so __pyx_pw_3log_1append@/srv/log.so"
    assert Recorded(["python3"]).work(frames, "write", 9, 1).table() == ["__pyx_pw_3log_1append"]


def test_gos_library_explains_a_stack_that_has_nothing_of_the_program():
    serve = "runtime.goexit net/http.(*conn).serve"
    survey = Recorded().work(
        f"{serve} net/http.(*response).finishRequest net/http.w.Write syscall.write", "write", 9, 90
    )
    survey.wait("runtime.mstart runtime.sysmon", "nanosleep", 900, 900).wait(
        "runtime.mstart runtime.stopm", "futex", 9, 900
    )
    assert survey.table() == survey.leads() == ["net/http.(*response).finishRequest"]


def test_javas_methods_are_listed_and_lead_to_what_they_call():
    java = f"{THREAD} JavaCalls::call@/jdk/libjvm.so void~App.save(java.io.File)@"
    survey = Recorded().work(f"{java} void~java.io.FileDescriptor.sync()@ fsync@{LIBC}", "fsync", 9, 90)
    survey.work(f"{THREAD} os::current_thread_id@/jdk/libjvm.so", "gettid", 3, 0.1)
    assert (survey.table()[0], survey.leads()) == ("App.save", ["libc.so.6:fsync"])


def test_own_code_that_cannot_be_traced_leads_to_a_profile():
    assert Recorded().sample(f"{THREAD} long~App.sum(int)@", 900).text().endswith("  c2sys --profile -d 10 -p 1\n")


def test_the_text_fits_a_screen_whatever_the_names():
    survey = Recorded()
    for number in range(40):
        frames = " ".join(f"{'long_' * 20}{depth}_{number % (depth + 1)}" for depth in range(20))
        survey.work(f"{MAIN} {frames}", f"syscall_{number}", 10**9, 10**6, error=number + 1).sample(frames, 10**6)
        survey.sink.add_lifetime(Lifetime(number, f"command-{number}", MS))
    lines = survey.text().splitlines()
    assert len(lines) <= 50 and max(map(len, lines[:-1])) <= 100


def test_the_caps_keep_what_took_long_however_seldom():
    survey = Recorded().work(f"{MAIN} sync_all", "sync", 1, 9000).sample(f"{MAIN} solve", 8000)
    survey.sink.add_lifetime(Lifetime(8, "sleep", 9000 * MS))
    for number in range(CAPS["stacks"] * ROOM + 1):
        survey.work(f"f{number}", "read", 2, 0.001)
    for number in range(CAPS["commands"] + 1):
        survey.sink.add_lifetime(Lifetime(9, f"c{number}", 1))
    found = survey.report().survey
    counts = [row.syscall_count for row in found.functions[:-1]]
    assert len(counts) == CAPS["functions"] and counts == sorted(counts, reverse=True)
    assert {"sync_all", "solve"} <= {row.name for row in found.functions}
    assert "sync" in {row.syscall for row in found.stacks} and "sleep" in {row.name for row in found.commands}


def saved(survey, path, without=()):
    def dropping(row):
        return {key: value for key, value in row.items() if key not in without}

    path.write_text(json.dumps(json.loads(json.dumps(survey.report().to_json()), object_hook=dropping)))
    return path


def test_a_saved_survey_reads_the_same_and_its_times_add_up(tmp_path):
    survey = server().sample(f"{COMMAND} keys", 50)
    survey.sink.add_lifetime(Lifetime(7, "prog", 6000 * MS))
    path = saved(survey, tmp_path / "new.json")
    assert summary.render(c2sys.load(path)) == survey.text()
    both = c2sys.load(path, path).survey
    rows = {row.name: row for row in both.functions}
    assert (both.idle_ns, rows["loop"].idle_ns, rows["keys"].own_ns) == (10_000 * MS, 10_000 * MS, 100 * MS)
    assert [(row.count, row.time_ns) for row in both.samples] == [(2, 100 * MS)]
    assert [row.wall_ns for row in both.commands] == [12_000 * MS]


def test_an_older_survey_leaves_the_new_times_unknown_and_is_ranked_by_its_work(tmp_path):
    old = saved(server(), tmp_path / "old.json", {"samples", "idle_ns", "own_ns", "wall_ns"})
    new = saved(server().sample(f"{COMMAND} keys", 50), tmp_path / "new.json")
    for report in (c2sys.load(old), c2sys.load(new, old)):
        survey = report.survey
        assert survey.samples is survey.idle_ns is survey.commands[0].wall_ns is survey.functions[0].own_ns is None
        assert summary.render(report).endswith(" prog:reply\n")


def test_what_no_syscall_or_sample_covers_is_in_the_headline_of_a_command():
    assert "900 ms in brief own code" in Recorded(["./prog"]).lived(1000).work(f"{MAIN} save", "write", 9, 100).text()
    assert "brief own code" not in Recorded().lived(1000).work(f"{MAIN} save", "write", 9, 100).text()


def test_own_code_with_no_names_leads_to_a_profile():
    survey = Recorded().sample(f"{THREAD} [jit]@", 500).work(f"{THREAD} write_bytes", "write", 99, 1)
    assert "--profile" in survey.text().splitlines()[-1]
