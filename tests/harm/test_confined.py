"""A sandbox never sees a syscall of c2sys's making, even if it is hard to tell from the outside that there is one."""

import pytest
from support import NO_PRIVILEGES, ask, per_call, read_line, status_field, totals

from c2sys.arch.syscall_numbers import NUMBERS


@pytest.mark.parametrize(
    ("privileges", "forbidden"), [([], "memfd_create"), (NO_PRIVILEGES, "madvise")], ids=["as-is", "unprivileged"]
)
def test_as_many_filters_as_c2sys_has_are_not_the_same_filters(lab, privileges, forbidden):
    lab.build("$CC -O2 $SRC/confine.c -o confine && $CC -O2 $SRC/on_demand.c -o prog")
    server = lab.serve(*privileges, "./confine", str(NUMBERS[forbidden]), "./prog")
    tracer = lab.attach(server.pid, prefix=[*privileges, "./confine", str(NUMBERS["swapoff"])])
    assert status_field(server.pid, "Seccomp_filters") == status_field(tracer.pid, "Seccomp_filters")
    assert ask(server, 3) == "done"
    assert per_call(lab.finish(tracer)["functions"][0]) == {3: 1}
    assert ask(server, 1) == "done"


def serve_dispatcher(lab, *arguments):
    lab.compile("dispatcher.c")
    (lab.folder / "go").write_bytes(b"\0")
    if lab.run(["./prog", "on"]).stdout == "unsupported\n":
        pytest.skip("this kernel has no syscall user dispatch")
    return lab.serve("./prog", *arguments)


def test_dispatch_that_begins_during_the_trace(each_lab):
    server = serve_dispatcher(each_lab)
    tracer = each_lab.attach(server.pid, "-e", "getppid,getuid", "target", "dispatched")
    assert [ask(server, line) for line in ("", "on", "")] == [f"{own} own, 0 foreign" for own in (0, 3, 6)]
    found = {each["name"]: (each["calls"], totals(each)) for each in each_lab.finish(tracer)["functions"]}
    assert found == {"target": (3, {"getppid": 6}), "dispatched": (6, {})}
    assert ask(server, "") == "9 own, 0 foreign"


@pytest.mark.parametrize("is_dispatching", [False, True], ids=["asleep", "dispatching"])
def test_dispatch_from_before_the_attach(each_lab, is_dispatching):
    server = serve_dispatcher(each_lab, "on")
    assert not is_dispatching or ask(server, "spin") == "spinning"
    tracer = each_lab.attach(server.pid, "-e", "getppid,getuid", "target", "dispatched")
    with open(each_lab.folder / "go", "r+b") as go:
        go.write(b"\1")
    assert (read_line(server.stdout).strip() if is_dispatching else ask(server, "")) == "3 own, 0 foreign"
    found = {each["name"]: (each["calls"], totals(each)) for each in each_lab.finish(tracer)["functions"]}
    assert found == {"target": (1, {"getppid": 2}), "dispatched": (3, {})}
    assert ask(server, "") == "6 own, 0 foreign"
