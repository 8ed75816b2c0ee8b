"""A program may drop or rewrite code that holds probes. It then runs as it would have, and no loss is silent."""

import signal

import pytest
from support import PATIENCE, ask, code_of, eventually, per_call, unwrapped, warnings

FLAGS = "-O2 -w -fno-toplevel-reorder -fno-reorder-functions"


def run(lab, words):
    lab.compile("changes_code.c", FLAGS)
    plain = lab.run(["./prog"], input=words.encode())
    traced = lab.c2sys("-q", "--json", "report.json", "target", "--", "./prog", input=words.encode())
    status = 128 - plain.returncode if plain.returncode < 0 else plain.returncode
    assert (traced.stdout, traced.returncode) == (plain.stdout, status), traced.stderr
    return lab.report()


def says(report, phrase):
    return any(phrase in each["message"] and each["code"] == "unprobed" for each in report["warnings"])


@pytest.mark.parametrize("words", ["drop", "drop-caller", "poke", "fork drop", "drop kill"])
def test_a_probe_that_has_gone_is_warned_of(each_lab, words):
    assert says(run(each_lab, f"call {words} call"), "a probe in prog has gone")


def test_a_remapped_page_keeps_only_a_uprobe(each_lab):
    """The kernel puts its uprobes into each new mapping of their file."""
    report = run(each_lab, "call remap call")
    expected = ({1: 3}, False) if each_lab.engine == "bpf" else ({1: 1}, True)
    assert (per_call(report["functions"][0]), says(report, "a probe in prog has gone")) == expected


def test_a_mock_that_has_come_and_gone_is_warned_of(each_lab):
    assert says(run(each_lab, "call mock unmock"), "made traced code of prog writable")


def test_dropping_a_page_with_no_probe_changes_nothing(each_lab):
    """The ptrace engine runs displaced instructions in the last one."""
    report = run(each_lab, "call drop-last-page call")
    assert (per_call(report["functions"][0]), warnings(report)) == ({1: 3}, set())


def attach(lab, *arguments):
    lab.compile("changes_code.c", FLAGS)
    server = lab.serve()
    tracer = lab.attach(server.pid, *arguments, "target")
    assert ask(server, "call") == "1"
    return server, tracer


def test_a_detach_leaves_the_programs_own_patch(each_lab):
    server, tracer = attach(each_lab)
    assert ask(server, "mock") == "2"
    report = each_lab.finish(tracer)
    assert ask(server, "call") == "2"
    assert says(report, "writable")
    is_doomed = "sigtrap" in warnings(report)
    # A uprobe may have slid past the bytes that the mock saves.
    assert each_lab.engine == "bpf" or is_doomed == (each_lab.engine == "ptrace")
    answer = server.communicate(b"unmock\n", PATIENCE)[0]
    assert (answer, server.returncode) == ((b"", -signal.SIGTRAP) if is_doomed else (b"1\n", 0))


def test_a_detach_after_a_mock_leaves_the_code_as_it_was(each_lab):
    each_lab.compile("changes_code.c", FLAGS)
    server = each_lab.serve()
    before = b"".join(code_of(server.pid))
    tracer = each_lab.attach(server.pid)
    assert [ask(server, word) for word in ("call", "mock", "unmock")] == ["1", "2", "1"]
    each_lab.finish(tracer)
    assert b"".join(code_of(server.pid)) == before


def test_an_attached_process_is_looked_at_as_it_ends(each_lab):
    server, tracer = attach(each_lab)
    ask(server, "drop")
    server.stdin.close()
    assert server.wait(PATIENCE) == 0
    assert says(each_lab.finish(tracer, None), "has gone")


def test_an_interim_report_tells_of_the_loss(each_lab):
    server, _ = attach(each_lab, "--interval", "100ms")
    ask(server, "drop")
    path = each_lab.folder / "report.json"
    eventually(lambda: path.exists() and "has gone" in unwrapped(path.read_text()), "no warning came")
