"""Programs whose right answer is known by construction: getppid inside a call, getuid outside."""

import pytest
from support import IS_EMULATED, MACHINE, outcomes, per_call, totals, warnings, x86_only

PLUGIN = "$CC -O2 -shared -fPIC $SRC/plugin.c -o plugin.so"


@pytest.mark.every_engine
@pytest.mark.parametrize(
    ("source", "function", "expected"),
    [
        ("threads.c", "target", dict.fromkeys(range(8), 300)),
        ("recursion.c", "target", {10: 10, 4000: 1}),
        ("tail_calls.c", "target", {1: 4, 2: 2, 3: 2, 4: 4}),
        ("shared_site.c", "target", {1: 100}),
        ("spawns.c", "target", {1: 16}),
        ("sandboxed.c", "target", {2: 10}),
        ("ifunc.c", "target", {2: 15}),
        ("clones.c", "target", {2: 9, 4: 1}),
        ("part_clone.c", "target", {3: 5, 2: 3}),
        ("inner_catch.cc", "target", {2: 5}),
    ],
)
def test_each_call_has_its_own_syscalls(each_lab, source, function, expected):
    each_lab.compile(source)
    report = each_lab.trace(function)
    (found,) = report["functions"]
    assert per_call(found) == expected
    assert (set(totals(found)), set(outcomes(found)), warnings(report)) == ({"getppid"}, {"returned"}, set())


def test_mail_queue(each_lab):
    each_lab.compile("mail_queue.c", "-O2 -g")
    found = each_lab.function("maintain")
    assert per_call(found) == {0: 147, 7: 56, 8: 1}
    others = dict.fromkeys(("socket", "setsockopt", "connect", "getsockopt", "close"), 57)
    assert totals(found) == {"mmap": 1, "fcntl": 114, **others}
    assert totals(found, "errors") == {"connect": 57}
    assert 0 < sum(totals(found, "time_ns").values()) < found["latency_ns"]["sum"]


def test_each_thread_has_its_row(each_lab):
    each_lab.compile("threads.c")
    rows = each_lab.function("target")["threads"]
    assert sorted(row["syscall_count"] for row in rows) == [300 * k for k in range(8)]
    assert {(row["name"], row["calls"]) for row in rows} == {("prog", 300)}


@pytest.mark.parametrize(
    "flags",
    [
        "-O0 -no-pie",
        "-O2 -static",
        "-O2 -static-pie",
        "-O2 -s -Wl,--export-dynamic -Dstatic=",
        "-O2 -Wl,-z,noseparate-code",
        pytest.param("-O2 -fcf-protection", marks=x86_only),
        pytest.param("-O1 -fsanitize=address", id="sanitizer"),
    ],
)
def test_any_way_of_building(each_lab, flags):
    each_lab.compile("plain.c", flags)
    assert per_call(each_lab.function("target")) == {3: 20}


@pytest.mark.parametrize("flags", ["", "-static"])
def test_musl(each_lab, flags):
    each_lab.build(f"musl-gcc -O2 {flags} $SRC/longjmp.c -o prog", "musl-gcc")
    found = each_lab.function("target")
    assert (per_call(found), outcomes(found)) == ({2: 12}, {"returned": 2, "unwound": 10})


def test_a_function_of_libc(each_lab):
    each_lab.compile("plain.c", "-O2 -fno-plt -Wl,-z,now")
    assert totals(each_lab.function("libc:syscall")) == {"getppid": 60, "getuid": 40}


def test_children_of_a_shell(each_lab):
    each_lab.compile("plain.c")
    found = each_lab.function("target", command=["sh", "-c", "./prog; env ./prog"])
    assert (per_call(found), len(found["threads"])) == ({3: 40}, 2)


def test_a_library_that_comes_and_goes(each_lab):
    each_lab.build(f"{PLUGIN} && $CC -O2 $SRC/plugin_host.c -o prog")
    assert per_call(each_lab.function("target")) == {1: 3, 2: 15}


def test_a_library_loaded_twice(each_lab):
    each_lab.build(f"{PLUGIN} && $CC -O2 $SRC/loaded_twice.c -o prog")
    assert per_call(each_lab.function("plugin:target")) == {1: 2, 2: 3, 3: 3}


def test_a_child_forked_inside_a_call_starts_outside(each_lab):
    each_lab.compile("forks.c")
    assert totals(each_lab.function("target")) == {"getppid": 48, "clone": 4}


@pytest.mark.parametrize(("source", "calls"), [("forks.c", 4), ("spawns.c", 6)])
def test_no_follow_leaves_children_unharmed_and_uncounted(each_lab, source, calls):
    each_lab.compile(source)
    assert each_lab.function("--no-follow", "target")["calls"] == calls


@pytest.mark.parametrize(
    ("source", "syscalls", "ends"),
    [
        ("exits.c", {"getppid": 6, "exit": 1, "exit_group": 1}, {"returned": 1, "exited": 2}),
        ("thread_exec.c", {"getppid": 4, "execve": 1}, {"returned": 3, "exited": 1}),
    ],
)
def test_a_thread_that_ends_inside_a_call(each_lab, source, syscalls, ends):
    each_lab.compile(source)
    found = each_lab.function("target")
    assert (totals(found), outcomes(found)) == (syscalls, ends)


def test_compiled_first_instructions(each_lab):
    each_lab.compile("first_instruction.c")
    found = {each["name"]: per_call(each) for each in each_lab.trace("odd_*")["functions"]}
    assert found == {"odd_empty": {0: 10}, "odd_jump": {1: 10}, "odd_load": {0: 10}, "odd_loop": {0: 10}}


def test_instructions_that_depend_on_their_address(each_lab):
    each_lab.compile("entries.c")
    names = ("odd_indirect", "odd_flags", "odd_site", "odd_trap", "helper", "odd_call")
    report = each_lab.trace(*names)
    found = [per_call(each) for each in report["functions"]]
    expected = dict(zip(names, [{1: 6}, {0: 3, 1: 3}, {2: 6}, {1: 6}, {1: 27}], strict=False))
    # aarch64 has no uprobe for an svc, nor on newer kernels for a literal load.
    refused = {each["function"] for each in report["warnings"] if each["code"] != "fallback"}
    assert refused <= ({"odd_indirect", "odd_trap"} if (MACHINE, each_lab.engine) == ("aarch64", "bpf") else set())
    assert found[:5] == [{} if name in refused else calls for name, calls in expected.items()]
    assert set(found[5]) == {1} and warnings(report) == ({"unprobed", "no-calls"} if refused else set())


def test_code_with_no_padding(each_lab):
    each_lab.build("$CC -O2 -static -nostdlib -fno-asynchronous-unwind-tables $SRC/no_padding.c -o prog")
    assert per_call(each_lab.function("target")) == {1: 5}


def test_functions_are_counted_independently(each_lab):
    each_lab.compile("unequal_callers.c")
    found = {each["name"]: per_call(each) for each in each_lab.trace("target", "helper", "costly")["functions"]}
    assert found == {"target": {10: 10}, "helper": {1: 10, 9: 10}, "costly": {9: 10}}


def test_a_handler_belongs_to_the_call_that_it_interrupts(each_lab):
    each_lab.compile("signals.c")
    found = each_lab.function("target")
    assert (totals(found), totals(found, "errors")) == ({"getppid": 20, "kill": 10, "rt_sigreturn": 10}, {})


@pytest.mark.parametrize(("arguments", "reads", "errors"), [(["restart"], 3, {}), ([], 6, {"read": 3})])
def test_a_restarted_syscall_counts_once(each_lab, arguments, reads, errors):
    each_lab.compile("restarts.c")
    found = each_lab.function("target", command=["./prog", *arguments])
    assert totals(found) == {"read": reads, "getppid": 3, "rt_sigreturn": 3}
    assert totals(found, "errors") == errors
    assert totals(found, "errnos") == {name: {"EINTR": count} for name, count in errors.items()}
    assert totals(found, "bytes")["read"] == 3


def test_an_ignored_signal_shows_in_no_count(each_lab):
    each_lab.compile("ignored_signal.c")
    found = each_lab.function("target")
    assert (totals(found), totals(found, "errors")) == ({"clock_nanosleep": 3, "epoll_pwait": 3}, {})


def test_unknown_refused_and_32_bit_syscalls(each_lab):
    each_lab.compile("odd_syscalls.c")
    if each_lab.run(["./prog"]).returncode:
        pytest.skip("this kernel runs no 32-bit syscalls")
    found = each_lab.function("target")
    assert totals(found) == {"syscall_9999": 3, "getgid": 3, "getppid": 3}
    assert totals(found, "errors") == {"syscall_9999": 3, "getgid": 3}


@pytest.mark.parametrize(
    ("selection", "count"), [("fcntl,close", 171), ("%net", 228), ("!fcntl", 286), ("trace=%memory", 1), ("/opt$", 114)]
)
def test_counting_only_some_syscalls(each_lab, selection, count):
    each_lab.compile("mail_queue.c", "-O2 -g")
    found = each_lab.function("-e", selection, "maintain")
    assert (found["calls"], found["syscall_count"]) == (204, count)


def test_count_ends_the_tracing_but_not_the_command(each_lab):
    each_lab.compile("threads.c")
    assert each_lab.function("-n", 37, "target")["calls"] == 37


def test_a_call_from_jit_code_is_warned_of(each_lab):
    each_lab.compile("jit.c")
    report = each_lab.trace("target")
    expected = {"unknown-return", "fallback"} if each_lab.engine in ("auto", "inline") else {"unknown-return"}
    assert (report["functions"][0]["calls"], warnings(report)) == (5, expected)


def test_storms_of_forks_threads_and_signals(each_lab):
    each_lab.compile("storm.c")
    command = ["./prog", "200000" if IS_EMULATED else "2000"]  # Under qemu, one signal takes milliseconds to pass on.
    assert per_call(each_lab.function("-e", "getppid,getuid", "target", command=command)) == {2: 1090}


def test_a_thread_starts_on_the_stack_of_one_that_is_still_ending(each_lab):
    each_lab.compile("heir.c")
    function = each_lab.function("-e", "getppid", "target")
    assert (per_call(function), outcomes(function)) == ({2: 2}, {"returned": 2})
    assert [thread["calls"] for thread in function["threads"]] == [1, 1]


@pytest.mark.parametrize("flags", ["-static", ""])
def test_detached_threads_of_musl_unmap_their_own_stacks(each_lab, flags):
    each_lab.build(f"musl-gcc -O2 {flags} -I$SRC $SRC/detached.c -o prog", "musl-gcc")
    function = each_lab.function("-e", "getppid,munmap,exit", "target")
    assert outcomes(function) == {"returned": 5, "exited": 5}
    assert totals(function) == {"getppid": 10, "munmap": 5, "exit": 5}


@pytest.mark.parametrize("how", ["unmap", "store"])
def test_a_thread_gives_up_its_stack_and_exits(each_lab, how):
    each_lab.compile("stackless.c")
    report = each_lab.trace("target", command=["./prog", how])
    (function,) = report["functions"]
    assert totals(function) == {"getppid": 1, "exit": 1} | ({"munmap": 1} if how == "unmap" else {})
    assert (outcomes(function), warnings(report)) == ({"exited": 1}, set())


def test_a_threads_first_call_comes_just_after_a_spawn(each_lab):
    each_lab.compile("spawn_first.c")
    function = each_lab.function("-e", "getppid", "target")
    assert (per_call(function), outcomes(function)) == ({3: 40}, {"returned": 40})


def test_a_read_that_musl_cancels_has_failed(each_lab):
    each_lab.build("musl-gcc -O2 -static -I$SRC $SRC/cancelled_read.c -o prog", "musl-gcc")
    function = each_lab.function("-e", "read", "target")
    assert (totals(function), totals(function, "errors")) == ({"read": 1}, {"read": 1})


@pytest.mark.parametrize(("how", "reads", "errors"), [("timeouts", 4, 4), ("nested", 2, 1)])
def test_a_handler_jumps_out_of_a_read(each_lab, how, reads, errors):
    each_lab.compile("jumps_out.c")
    function = each_lab.function("-e", "read", "target", command=["./prog", how])
    assert (totals(function), totals(function, "errors")) == ({"read": reads}, {"read": errors})


def test_handlers_that_make_syscalls_raise_no_false_alarm(each_lab):
    each_lab.compile("jumps_out.c")
    report = each_lab.trace("-q", "-e", "getppid", "target", command=["./prog", "rain"])
    assert (set(per_call(report["functions"][0])), warnings(report)) == ({3}, set())


def test_the_stops_are_the_fewest_possible(ptrace_lab):
    ptrace_lab.compile("switches.c")
    inside, outside = map(int, ptrace_lab.c2sys("-q", "--json", "report.json", "target", "--", "./prog").stdout.split())
    assert per_call(ptrace_lab.report()["functions"][0]) == {3: 500}
    assert inside <= 500 * (2 + 2 * 3) * 1.03
    assert outside <= 5


def test_children_come_and_go_after_the_leader_has_exited(each_lab):
    each_lab.compile("leaderless.c")
    assert per_call(each_lab.function("target")) == {1: 21}
