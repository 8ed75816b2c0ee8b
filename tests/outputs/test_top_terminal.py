"""--top on a terminal, which is a tmux server of the test's own with a shell in it."""

import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import termios
from contextlib import suppress
from pathlib import Path

import pytest
from support import PATIENCE, ask, code_of, eventually, need, status_field

KEYS = "q quit"


class Terminal:
    """A window of 80 by 24. dash, unlike bash, leaves the terminal's modes as a job has left them."""

    def __init__(self, lab):
        self._lab = lab
        # A socket's path must be short.
        self._socket = os.path.join(lab.enter_context(tempfile.TemporaryDirectory()), "tmux")
        shell = "exec env PS1='$ ' ENV= LC_ALL=C.UTF-8 sh -i"
        self.tmux("new-session", "-d", "-x", 80, "-y", 24, "-c", lab.folder, shell, ";", "set", "status", "off")
        self.shell = int(self.state("pane_pid"))
        lab.callback(self.close)
        self.resize(80, 24)
        self.shows(r"^\$")
        self._modes = self.modes()

    def tmux(self, *words, check=True):
        command = ["tmux", "-u", "-f", os.devnull, "-S", self._socket, *map(str, words)]
        return subprocess.run(command, capture_output=True, check=check, timeout=PATIENCE, encoding="utf-8").stdout

    def close(self):
        for job in self.jobs():
            with suppress(ProcessLookupError):
                os.killpg(job, signal.SIGKILL)
        self.tmux("kill-server", check=False)

    def jobs(self):
        with suppress(OSError):
            return list(map(int, Path(f"/proc/{self.shell}/task/{self.shell}/children").read_text().split()))
        return []

    def state(self, name):
        return self.tmux("display-message", "-p", f"#{{{name}}}").strip()

    def modes(self):
        descriptor = os.open(self.state("pane_tty"), os.O_RDONLY | os.O_NOCTTY)
        try:
            return termios.tcgetattr(descriptor)
        finally:
            os.close(descriptor)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def resize(self, width, height):
        self.tmux("resize-window", "-x", width, "-y", height)

    def start(self, *arguments, before="", after=""):
        self.press(f"{before} {shlex.join(self._lab.command_line('--top', *arguments))} {after}", "Enter")

    def text(self):
        """All that the terminal has kept."""
        return self.tmux("capture-pane", "-p", "-J", "-S", "-")

    def shows(self, pattern, is_whole=False):
        seen = []

        def look():
            seen[:] = [self.text() if is_whole else self.tmux("capture-pane", "-p")]
            return re.search(pattern, seen[0], re.MULTILINE)

        eventually(look, seen)
        return seen[0]

    def has_given_keys(self):
        eventually(lambda: not self.modes()[3] & termios.ICANON, "the keys were never taken")

    def is_restored(self):
        wanted = {"alternate_on": "0", "cursor_flag": "1", "wrap_flag": "1", "scroll_region_upper": "0"}
        wanted["scroll_region_lower"] = str(int(self.state("pane_height")) - 1)
        is_as_it_was = {name: self.state(name) for name in wanted} == wanted and self.modes() == self._modes
        return is_as_it_was and KEYS not in self.text()

    def has_ended(self, status=0):
        eventually(lambda: not self.jobs(), "c2sys did not end")
        self.press("echo status $?", "Enter")
        text = self.shows(r"status \d+\s*$", is_whole=True)
        assert re.search(rf"status {status}\s", text) and self.is_restored() and "Traceback" not in text, text
        return text


@pytest.fixture
def terminal(lab):
    need("tmux")
    return Terminal(lab)


@pytest.fixture
def steady(lab, terminal):
    """A target whose table is on the screen."""
    lab.compile("steady.c")
    server = lab.serve()
    server.code = code_of(server.pid)
    terminal.start("-i", "200ms", "-p", server.pid, "often", "slow")
    terminal.shows(r"^slow .*nanosleep.*\noften +[\d.]+ +3\.00 ")
    return server


def test_keys_sort_and_q_leaves_with_the_summary(terminal, steady):
    terminal.press("s")
    terminal.shows(r"by sys/call.*\n.*\noften .*\nslow ")
    terminal.press("Up", "F2", "x", "m")  # F2 ends in a Q.
    terminal.shows(r"by max.*\n.*\nslow .*\noften ")
    terminal.press("q")
    text = terminal.has_ended()
    assert "c2sys: tracing" in text and re.search(r"often: \d+ calls", text)
    assert (status_field(steady.pid, "TracerPid"), code_of(steady.pid)) == ("0", steady.code)


def test_a_resize_is_followed_with_no_new_interval(lab, terminal):
    lab.compile("steady.c")
    terminal.start("-i", "1h", "-p", lab.serve().pid, "often")
    terminal.shows(r"p50 .*time went on\n{22}q quit")
    terminal.resize(30, 6)
    terminal.shows(r"\A.*\nfunction +calls/s +p99.*\n{4}q quit  sort: c s t p m n\n\Z")
    terminal.resize(3, 1)
    terminal.shows(r"\Afun\n\Z")
    terminal.resize(120, 40)
    terminal.shows(r"p50 .*time went on\n{38}q quit")
    terminal.press("q")
    terminal.has_ended()


@pytest.mark.parametrize("way", ["Ctrl-C", "SIGTERM", "SIGHUP", "the target's end"])
def test_every_way_out_restores_the_terminal(terminal, steady, way):
    if way == "Ctrl-C":
        terminal.press("C-c")
    elif way.startswith("SIG"):
        os.kill(terminal.jobs()[0], getattr(signal, way))
    else:
        steady.kill()
    assert re.search(r"often: \d+ calls", terminal.has_ended())


def test_an_error_is_seen_on_a_restored_terminal(terminal, steady):
    os.kill(int(status_field(status_field(steady.pid, "TracerPid"), "Tgid")), signal.SIGKILL)
    assert "c2sys: the tracer process was killed" in terminal.has_ended(125)


def test_a_terminal_that_goes_away_leaves_the_target_free(terminal, steady):
    (front,) = terminal.jobs()
    terminal.tmux("kill-server")
    eventually(lambda: status_field(steady.pid, "TracerPid") == "0", f"{front} traces on")
    assert code_of(steady.pid) == steady.code


def test_ctrl_z_the_background_and_fg(terminal, steady):
    (front,) = terminal.jobs()
    terminal.press("C-z")
    terminal.shows("Stopped")
    assert terminal.is_restored()
    terminal.press("bg", "Enter")
    eventually(lambda: status_field(front, "State") != "T", "it did not run on")
    terminal.press("echo the shell has $((6 * 7)) keys", "Enter")
    terminal.shows("has 42 keys")
    assert terminal.is_restored()
    terminal.press("fg", "Enter")
    terminal.shows(KEYS)
    terminal.press("q")
    terminal.has_ended()


def test_started_in_the_background_it_traces_and_draws_nothing(lab, terminal):
    lab.compile("steady.c")
    terminal.start("-i", "50ms", "-n", 11, "-p", lab.serve().pid, "slow", after="& wait")
    text = terminal.shows("slow: 11 calls", is_whole=True)
    assert "only in the foreground" in text and "calls/s" not in text and terminal.is_restored()


def test_a_notice_is_shown_and_kept(lab, terminal):
    lab.compile("steady.c")
    (lab.folder / "gone").mkdir()
    terminal.start("-i", "50ms", "--json", "gone/report.json", "-p", lab.serve().pid, "slow")
    terminal.shows(KEYS)
    (lab.folder / "gone").rename(lab.folder / "elsewhere")
    terminal.shows(r"calls/s(.*\n)+warning: cannot write gone/report.json")
    terminal.press("q")
    assert terminal.has_ended(125).count("c2sys: warning: cannot write gone/report.json") == 1


def test_labels_stay_text_and_slow_calls_stay_on_the_screen(lab, terminal):
    lab.compile("changes_pace.c")
    server = lab.serve()
    terminal.start("-i", "50ms", "--engine", "ptrace", "--label", "str(arg0)", "-p", server.pid, "work")
    terminal.shows(KEYS)
    ask(server, "101 0 usual")
    ask(server, "1 300 [red]\x1b[2J")
    ask(server, "1 200 日本語")
    terminal.shows(r"^work +0 (.*\n)+.*  work \[日本語\] .*nanosleep.*\n.*  work \[\[red\]\\x1b\[2J\] .*nanosleep")


def test_a_dumb_terminal_gets_lines(lab, terminal):
    lab.compile("steady.c")
    terminal.start("-i", "50ms", "-n", 3, "-p", lab.serve().pid, "slow", before="TERM=dumb")
    terminal.shows(r"^\d\d:\d\d:\d\d slow .*nanosleep", is_whole=True)
    terminal.has_ended()


def test_a_command_keeps_its_output_and_runs_on_after_q(lab, terminal):
    lab.compile("changes_pace.c")
    os.mkfifo(lab.folder / "orders")
    terminal.start("-i", "50ms", "work", "--", "./prog", "orders")
    terminal.shows(KEYS)
    with open(lab.folder / "orders", "w", buffering=1) as orders:
        for calls in range(1, 31):
            orders.write(f"{calls} 0 a\n")
        terminal.shows(r"^done 30\n(.*\n)+function +calls/s")
        terminal.has_given_keys()
        terminal.press("q")
        terminal.shows("work: 465 calls", is_whole=True)
        assert terminal.is_restored()
        orders.write("31 0 a\n")
    text = terminal.has_ended()
    assert re.findall(r"(?m)^done (\d+) *$", text) == [str(calls) for calls in range(1, 32)]


def test_a_target_that_prints_to_the_terminal_keeps_its_output(lab, terminal):
    lab.compile("changes_pace.c")
    with open(os.open(terminal.state("pane_tty"), os.O_WRONLY | os.O_NOCTTY), "wb") as window:
        server = lab.spawn(["./prog"], stdout=window)
    terminal.shows("ready")
    terminal.start("-p", server.pid, "work")
    terminal.shows(KEYS)
    server.stdin.write(b"7 0 a\n")
    terminal.shows("^done 7")
    terminal.press("q")
    assert "done 7" in terminal.has_ended()


ASKS = {
    "reads": "",
    "sets modes": "tty.setcbreak(0); select.select([0], [], []);",
}


@pytest.mark.parametrize("way", ASKS)
@pytest.mark.parametrize("is_late", [False, True], ids=["at once", "later"])
def test_a_command_that_wants_the_keys_gets_them(lab, terminal, way, is_late):
    os.mkfifo(lab.folder / "go")
    (lab.folder / "asks.py").write_text(
        "import select, termios, tty\n"
        + "open('go').read()\n" * is_late
        + f"modes = termios.tcgetattr(0); {ASKS[way]} print('got', input().upper())\n"
        + "termios.tcsetattr(0, termios.TCSANOW, modes)\n"
    )
    terminal.start("libc:write", "--", sys.executable, "asks.py")
    if is_late:
        terminal.has_given_keys()
        (lab.folder / "go").write_text("")
    terminal.shows("Keys go to the command")
    terminal.press("quit", "Enter")
    assert "got QUIT" in terminal.has_ended()


def test_a_command_that_polls_the_terminal_gets_it_once_it_has_taken_a_key(lab, terminal):
    (lab.folder / "polls.py").write_text("import os, select\nwhile select.select([0], [], []): os.read(0, 100)\n")
    terminal.start("libc:write", "--", sys.executable, "polls.py")
    terminal.has_given_keys()
    eventually(lambda: terminal.press("x") or "Keys go to the command" in terminal.text(), "the keys were kept")
    terminal.press("C-c")
    eventually(lambda: not terminal.jobs(), "c2sys did not end")
    assert terminal.is_restored()


def test_the_api_draws_too(lab, terminal):
    lab.compile("steady.c")
    code = f"import c2sys, sys; c2sys.trace('slow', pid={lab.serve().pid}, top=True, output=sys.stdout)"
    terminal.press(shlex.join([sys.executable, "-c", code]), "Enter")
    terminal.shows(r"^slow .*nanosleep")
    terminal.press("q")
    assert re.search(r"slow: \d+ calls", terminal.has_ended())
