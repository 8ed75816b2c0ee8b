"""--debuginfod, against a real server. That listens on every address, so it gets a network with only a loopback."""

import os
import signal
from subprocess import PIPE

import pytest
from support import PATIENCE, ask, assert_refused, eventually, need, read_line, root_only, status_field, warnings

PORT = 8002
# The served file has a supplement, as Debian's have.
BUILD = (
    "mkdir served && $CXX -w -g -Wl,--build-id $SRC/dwarf_forms.cc -o prog"
    " && $OBJCOPY --only-keep-debug prog served/prog.debug && cp served/prog.debug twin && $OBJCOPY -S prog"
    " && dwz -m served/common -M /nowhere/common served/prog.debug twin"
)
LABELLED = ("--debuginfod", "--label", "request->id", "member")


class Server:
    """A debuginfod with the symbols of ./prog. `prefix` runs a command as its client."""

    def __init__(self, lab):
        need("debuginfod", "debuginfod-find", "unshare", "nsenter", "ip")
        lab.build(BUILD, "dwz")
        script = f"ip link set lo up && echo ready && exec debuginfod -d :memory: -p {PORT} -c 1 -C2 -F served"
        self.process = lab.serve("env", "-u", "DEBUGINFOD_URLS", "unshare", "--net", "sh", "-c", f"{script} 2>log")
        self.cache = lab.folder / "cache"
        self.prefix = self.client(self.cache)
        eventually(lambda: self._has_indexed(lab), "the server never indexed its files")

    def client(self, cache, port=PORT):
        settings = [f"DEBUGINFOD_URLS=http://127.0.0.1:{port}", f"DEBUGINFOD_CACHE_PATH={cache}", "no_proxy=*"]
        return ["nsenter", f"--net=/proc/{self.process.pid}/ns/net", "env", *settings]

    def fall_silent(self):
        """Its other threads serve on until the one that takes the signal has had a CPU."""
        self.process.send_signal(signal.SIGSTOP)
        tasks = f"/proc/{self.process.pid}/task"
        eventually(lambda: all(status_field(tid, "State") == "T" for tid in os.listdir(tasks)), "it never stopped")

    def _has_indexed(self, lab):
        # The client remembers a miss, so each try has a cache of its own.
        client = self.client(lab.folder / f"try-{os.urandom(8).hex()}")
        return all(
            lab.run([*client, "debuginfod-find", "debuginfo", name]).returncode == 0
            for name in ("./prog", "served/common")
        )


@pytest.fixture
def server(lab):
    return Server(lab)


def labels(report):
    return [row["label"] for row in report["functions"][0]["labels"]]


@root_only
def test_symbols_are_fetched_only_when_asked_for(lab, server):
    assert_refused(lab.c2sys("member", "--", "./prog", prefix=server.prefix), "--debuginfod")
    assert not server.cache.exists()
    assert labels(lab.trace(*LABELLED, prefix=server.prefix)) == ["42"]
    assert "asking debuginfod for the symbols of prog" in lab.text


@root_only
def test_a_list_has_the_fetched_names(lab, server):
    assert "member(Request*)" in lab.c2sys("--debuginfod", "-l", "member", "--", "./prog", prefix=server.prefix).stdout


@root_only
def test_symbols_are_fetched_for_a_program_that_starts_later(lab, server):
    command = ["sh", "-c", "./prog; true"]
    assert labels(lab.trace(*LABELLED, command=command, prefix=server.prefix)) == ["42"]


@root_only
def test_a_silent_server_does_not_hold_a_live_process(lab, server):
    shell = lab.serve("sh", "-c", "echo ready; read line; ./prog; echo done; read line")
    command = lab.command_line("--debuginfod", "--json", "report.json", "-p", shell.pid, "libc:close")
    tracer = lab.spawn([*server.prefix, "DEBUGINFOD_TIMEOUT=0", *command], stderr=PIPE)
    while not (line := tracer.stderr.readline()).startswith(b"c2sys: tracing"):
        assert line
    server.fall_silent()
    assert ask(shell, "") == "done"
    report = lab.finish(tracer)
    assert report["functions"][0]["calls"] > 0 and "stripped" in warnings(report)
    assert any("too slow with" in each["message"] for each in report["warnings"])


@root_only
def test_a_download_can_be_interrupted(lab, server):
    server.fall_silent()
    front = lab.spawn([*server.prefix, *lab.command_line(*LABELLED, "--", "./prog")], stderr=PIPE)
    assert "asking debuginfod" in read_line(front.stderr)
    front.send_signal(signal.SIGINT)
    assert front.wait(PATIENCE) == 128 + signal.SIGINT and not front.stderr.read()


@root_only
def test_tracing_goes_on_without_a_server(lab, server):
    report = lab.trace("--debuginfod", "libc:close", prefix=server.client(server.cache, PORT + 1))
    assert report["functions"][0]["calls"] > 0 and lab.text.count("cannot fetch debug files") == 1


def test_the_servers_must_be_named(lab):
    result = lab.c2sys("--debuginfod", "main", "--", "true", prefix=["env", "-u", "DEBUGINFOD_URLS"])
    assert_refused(result, "set DEBUGINFOD_URLS")
