"""What the default engine leaves in a process when c2sys and its tracer are both killed must be harmless for good."""

import os
import re
import shutil
import signal
from contextlib import closing

import pytest
from support import (
    MACHINE,
    PATIENCE,
    ROOT,
    ask,
    code_of,
    eventually,
    per_call,
    read_line,
    status_field,
    warnings,
    x86_only,
)

from c2sys.engines.inline.patching.coverage import needed_patches
from c2sys.linux.memory import Memory
from c2sys.symbols.modules import Library

FAMILIES = {
    "glibc": ("$CC -O2 -pthread",),
    "unoptimised": ("$CC -O0 -pthread",),
    "static": ("$CC -Os -static -pthread",),
    "musl": ("musl-gcc -O2", "musl-gcc"),
    "static-musl": ("musl-gcc -O2 -static", "musl-gcc"),
}
SHAPES = ["empty", "same", "load", "tail", "pointer", "recursive", "loop", "calls_in_a_row", "branches", "real"]
SHAPES += ["syscall", "switch"]


def build_family(lab, kind):
    compiler, *tools = FAMILIES[kind]
    lab.build(f"{compiler} $SRC/family_life.c -o prog", *tools)


def tracer_of(front, server):
    tracer = int(status_field(status_field(server.pid, "TracerPid"), "Tgid"))
    assert status_field(tracer, "PPid") == str(front.pid)
    return tracer


def kill_both(front, server):
    """The front is stopped first, so that it can repair nothing."""
    tracer = tracer_of(front, server)
    front.send_signal(signal.SIGSTOP)
    eventually(lambda: status_field(front.pid, "State") == "T", "c2sys does not stop")
    os.kill(tracer, signal.SIGKILL)
    front.kill()
    front.wait(PATIENCE)
    eventually(lambda: status_field(server.pid, "TracerPid") == "0", "the target is still traced")


def await_growth(path):
    before = path.stat().st_size
    eventually(lambda: path.stat().st_size > before + 1, "the target writes no more")


def fallbacks(report):
    return [each["message"] for each in report["warnings"] if each["code"] == "fallback"]


@pytest.mark.parametrize(("kind", "has_called"), [("glibc", False), *((kind, True) for kind in FAMILIES)])
def test_a_program_goes_on_starting_threads_and_children(lab, kind, has_called):
    build_family(lab, kind)
    server = lab.serve()
    before, front = code_of(server.pid), lab.attach(server.pid, "-q", "target")
    assert not has_called or ask(server, "") == "0 winches"
    kill_both(front, server)
    assert code_of(server.pid) != before
    assert [ask(server, "") for _ in range(3)] == ["0 winches"] * 3
    server.communicate(timeout=PATIENCE)
    assert server.returncode == 0


@x86_only
def test_the_next_attach_takes_out_the_traps_of_a_change_that_was_cut_short(lab):
    """A jump that replaces several instructions begins as a trap on each. A fork may copy that state too."""
    lab.compile("on_demand.c")
    server = lab.serve()
    before = code_of(server.pid)
    kill_both(lab.attach(server.pid, "-q", "target"), server)
    with closing(Memory(server.pid)) as memory:
        modules = Library().scan(server.pid, memory).modules
        runs = [(each, patch) for each in modules for patch in needed_patches(each, True) if len(patch.starts) > 1]
        assert runs
        for module, patch in runs:
            code = bytes(0xCC if at in patch.starts else byte for at, byte in enumerate(patch.original))
            assert memory.write(module.bias + patch.address, code)
    tracer = lab.attach(server.pid, "-q", "target")
    assert ask(server, 3) == "done"
    report = lab.finish(tracer)
    assert (per_call(report["functions"][0]), warnings(report), code_of(server.pid)) == ({3: 1}, set(), before)


@pytest.mark.parametrize("engine_lab", ["lab", "bpf_lab"])
def test_a_thread_that_waits_for_the_tracer_gets_no_signal_of_it(request, engine_lab):
    lab = request.getfixturevalue(engine_lab)
    lab.compile("winch_counter.c")
    server = lab.serve()
    front = lab.attach(server.pid, "-q", "target")
    os.kill(tracer := tracer_of(front, server), signal.SIGSTOP)
    eventually(lambda: status_field(tracer, "State") == "T", "the tracer does not stop")
    server.stdin.write(b"\n")
    eventually(lambda: status_field(server.pid, "State") == "t", "the target never needs its tracer")
    kill_both(front, server)
    assert (read_line(server.stdout), ask(server, "")) == ("0 winches\n", "0 winches")


def test_only_a_sandboxed_thread_stops_by_a_trap(lab):
    """A trap is fatal if the tracer is killed. At a second attach, a thread meets the first one's jumps at once."""
    lab.compile("sandboxed.c")
    assert "stopped by a trap" in lab.c2sys("--debug", "-q", "target", "--", "./prog").stderr
    server = lab.spawn(["dd", "if=/dev/zero", "of=zeros", "bs=1"])
    eventually((lab.folder / "zeros").exists, "dd does not start")
    for _ in range(3):
        front = lab.attach(server.pid, "-q", "libc:write")
        await_growth(lab.folder / "zeros")  # So it is past any trap that stood while a jump was written.
        kill_both(front, server)
        result = lab.c2sys("--debug", "-d", "0.05", "-p", server.pid)
        assert result.returncode == 0 and "stopped by a trap" not in result.stderr


@pytest.mark.parametrize(
    ("successor", "is_killed"), [("traps", False), ("traps", True), ("copy", True), ("./second.so", True)]
)
def test_the_next_attach_leaves_alone_what_has_replaced_a_library(lab, is_killed, successor):
    library = "$CC -shared -fPIC $SRC/successor.c"
    lab.build(
        f"{library} -O2 -DLIBRARY=3 -o first.so && {library} -O0 -DLIBRARY=5 -o second.so"
        " && $CC -O2 $SRC/successor.c -o prog"
    )
    server = lab.serve()
    front = lab.attach(server.pid, "-q", "in_library")
    assert ask(server, "") == "3 intact"
    if is_killed:
        kill_both(front, server)
    else:
        lab.finish(front)
    expected = "5 intact" if successor.endswith(".so") else "0 intact"
    assert ask(server, successor) == expected
    front = lab.attach(server.pid, "-q", "target")
    assert ask(server, "") == expected
    report = lab.finish(front)
    assert ask(server, "") == expected
    assert (per_call(report["functions"][0]), warnings(report)) == ({2: 1}, set())


@pytest.mark.parametrize("kind", ["static", "musl", "static-musl"])
def test_threads_and_children_need_no_breakpoint(lab, kind):
    build_family(lab, kind)
    assert lab.c2sys("-q", "--json", "report.json", "target", "--", "./prog", input=b"\n").stdout.endswith(
        "0 winches\n"
    )
    report = lab.report()
    assert (per_call(report["functions"][0]), fallbacks(report)) == ({2: 4}, [])


def test_no_function_of_glibc_needs_a_breakpoint(lab):
    build_family(lab, "glibc")
    server = lab.serve()
    front = lab.attach(server.pid, "-q", "-o", "text", "libc:*")
    assert ask(server, "") == "0 winches"
    report = lab.finish(front)
    assert (fallbacks(report), set(report["runs"][0]["engines"])) == ([], {"inline"})
    assert warnings(report).isdisjoint({"unprobed", "lost"})
    assert {function["name"]: function["calls"] for function in report["functions"]}["sem_wait"] == 2


@pytest.mark.parametrize("level", ["-O0", "-O2", "-Os"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_ordinary_code_needs_no_breakpoint(lab, compiler, level):
    """-Os leaves an empty function one byte and no padding, which no jump fits. So that one is not traced there."""
    command = "$CC" if compiler == "gcc" else "clang --target=$($CC -dumpmachine)"
    lab.build(f"{command} {level} $SRC/shapes.c -o prog", compiler)
    shapes = [f"shape_{shape}" for shape in SHAPES if (shape, level) != ("empty", "-Os")]
    report = lab.trace("-q", *shapes)
    assert {function["name"] for function in report["functions"] if function["calls"]} == set(shapes)
    assert (fallbacks(report), report["runs"][0]["engines"]) == ([], {"inline": 1})


def test_what_another_version_has_left_is_not_taken_for_a_jit(lab):
    """Otherwise a server would be followed with ptrace for good, once c2sys had been upgraded."""
    shutil.copytree(ROOT / "c2sys", lab.folder / "other/c2sys")
    agent = lab.folder / f"other/c2sys/engines/inline/agent/agent.{MACHINE}.elf"
    agent.write_bytes(re.sub(rb"c2sys agent \w{4}", b"c2sys agent past", agent.read_bytes()))
    lab.compile("on_demand.c")
    server = lab.serve()
    for prefix in (["env", f"PYTHONPATH={lab.folder / 'other'}"], [], []):
        tracer = lab.attach(server.pid, "-q", "target", prefix=prefix)
        assert ask(server, 3) == "done"
        report = lab.finish(tracer)
        assert (per_call(report["functions"][0]), warnings(report)) == ({3: 1}, set())
