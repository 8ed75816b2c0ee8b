"""Building small programs, and running the real c2sys on them."""

import fcntl
import hashlib
import json
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from subprocess import DEVNULL, PIPE

import pytest

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ROOT / "tests/programs"
LOAD = "../../benchmarks/load.c"
C2SYS = [sys.executable, "-m", "c2sys"]
PATIENCE = int(os.environ.get("C2SYS_TEST_PATIENCE", 60))
IS_ROOT = os.geteuid() == 0
NO_PRIVILEGES = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if IS_ROOT else []
# Set by scripts/test_in_qemu.sh: programs are first built here for that CPU, then run there.
CROSS = os.environ.get("C2SYS_TEST_CROSS")
IS_EMULATED = "C2SYS_TEST_BUILDS" in os.environ
MACHINE = CROSS or os.uname().machine

x86_only = pytest.mark.skipif(MACHINE != "x86_64", reason="the case exists only on x86-64")
root_only = pytest.mark.skipif(not IS_ROOT, reason="setting the case up needs root")


def need(*tools):
    for tool in tools:
        if not shutil.which(tool):
            lacking(tool)


def lacking(tool):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{tool} is not installed")


@cache
def bpf_obstacle():
    """Only what the machine lacks is a reason to skip; a program that the kernel rejects is a failure."""
    from c2sys.linux import procfs

    if not (procfs.has_capability(21) and procfs.read("/proc/self/uid_map").split()[2] == b"4294967295"):
        return "the bpf engine needs root"
    if not all(map(os.path.exists, ("/sys/kernel/btf/vmlinux", "/sys/bus/event_source/devices/uprobe"))):
        return "this kernel has no BTF or no uprobes"
    if tuple(map(int, os.uname().release.split("-")[0].split(".")[:2])) < (6, 1):
        return "this kernel has no sleepable uprobes"
    return None


def eventually(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, what
        time.sleep(0.005)


def read_line(stream):
    assert select.select([stream], [], [], PATIENCE)[0], "no line came"
    return stream.readline().decode(errors="replace")


def status_field(pid, key):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(line.split()[1] for line in lines if line.startswith(key + ":"))


def code_spans(pid):
    rows = [line.split() for line in Path(f"/proc/{pid}/maps").read_text().splitlines()]
    return [[int(end, 16) for end in row[0].split("-")] for row in rows if "x" in row[1] and row[4] != "0"]


def code_of(pid, spans=None):
    """Every byte of every file that the process has mapped as code, or had when `spans` were taken."""
    with open(f"/proc/{pid}/mem", "rb", 0) as memory:
        return [os.pread(memory.fileno(), high - low, low) for low, high in spans or code_spans(pid)]


@cache
def schema_validator():
    import jsonschema_rs

    return jsonschema_rs.Draft202012Validator(json.loads((ROOT / "c2sys/report/schema.json").read_text()))


def checked(document):
    """Every report that a test sees is held to the schema, and to the sums that --load demands."""
    from c2sys.report.codec import decoder
    from c2sys.report.consistency import verify
    from c2sys.report.model import Report

    schema_validator().validate(document)
    verify(decoder(Report)(document))
    return document


def per_call(function):
    """How many calls made each number of syscalls."""
    counts = Counter()
    for pattern in function["patterns"]:
        counts[sum(pattern["syscalls"].values())] += pattern["calls"]
    return dict(counts)


def totals(function, column="count"):
    return {name: row[column] for name, row in function["syscalls"].items() if row[column]}


def outcomes(function):
    return {name: calls for name, calls in function["outcomes"].items() if calls}


def warnings(report):
    """Their codes."""
    return {each["code"] for each in report["warnings"]}


def assert_refused(result, *phrases, status=125):
    lines = [line for line in result.stderr.splitlines() if not line.startswith(("c2sys: tracing", "c2sys: hint"))]
    assert result.returncode == status, result.stderr
    assert len(lines) == 1 and lines[0].startswith("c2sys: "), result.stderr
    for phrase in phrases:
        assert phrase in lines[0]


class Lab(ExitStack):
    """A folder with built programs, and the processes started in it, which never outlive the test."""

    def __init__(self, folder, builds):
        super().__init__()
        self.folder, self._builds, self.engine = folder, builds, "auto"

    def build(self, recipe, *tools):
        """Run a shell recipe once for the whole suite, and copy what it made here."""
        if CROSS and {"musl-gcc", "rustc"} & set(tools):
            pytest.skip("this compiler builds only for its own CPU")
        made = self._builds / hashlib.sha256(recipe.encode()).hexdigest()[:16]
        with open(made.with_suffix(".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not made.exists():
                need(*tools)
                self._make(recipe, made)
        if CROSS:
            pytest.skip(f"built for {CROSS}")
        shutil.copytree(made, self.folder, dirs_exist_ok=True)

    def _make(self, recipe, made):
        prefix, scratch = f"{CROSS}-linux-gnu-" if CROSS else "", made.with_suffix(".partial")
        tools = {"CC": f"{prefix}gcc", "CXX": f"{prefix}g++", "OBJCOPY": f"{prefix}objcopy", "SRC": str(PROGRAMS)}
        tools["GOARCH"] = {"x86_64": "amd64", "aarch64": "arm64"}[MACHINE]
        scratch.mkdir(exist_ok=True)
        subprocess.run(recipe, shell=True, check=True, cwd=scratch, env=os.environ | tools)
        scratch.rename(made)

    def compile(self, source, flags="-O2"):
        compiler = "$CXX" if source.endswith(".cc") else "$CC"
        self.build(f"{compiler} {flags} -pthread -I$SRC $SRC/{source} -o prog")

    def spawn(self, command, **options):
        options = {"stdin": PIPE, "stdout": PIPE, "process_group": 0, "bufsize": 0} | options
        process = self.enter_context(subprocess.Popen(command, cwd=self.folder, **options))
        self.callback(_kill_group, process)
        return process

    def run(self, command, input=b"", **options):
        process = self.spawn(command, **{"stderr": PIPE} | options)
        streams = process.communicate(input, timeout=PATIENCE)
        texts = [(stream or b"").decode(errors="replace") for stream in streams]
        return subprocess.CompletedProcess(command, process.returncode, *texts)

    def command_line(self, *arguments):
        engine = [] if self.engine == "auto" or "--load" in arguments else ["--engine", self.engine]
        return [*C2SYS, *engine, *map(str, arguments)]

    def c2sys(self, *arguments, prefix=(), **options):
        return self.run([*prefix, *self.command_line(*arguments)], **options)

    def report(self, name="report.json"):
        return checked(json.loads((self.folder / name).read_text()))

    def trace(self, *arguments, command=("./prog",), prefix=()):
        """The report of a run, which must end and print just as it does untraced."""
        plain = self.run([*prefix, *command])
        traced = self.c2sys("--json", "report.json", *arguments, "--", *command, prefix=prefix)
        assert (traced.returncode, traced.stdout) == (plain.returncode, plain.stdout), traced.stderr
        self.text = traced.stderr
        return self.report()

    def function(self, *arguments, **options):
        (function,) = self.trace(*arguments, **options)["functions"]
        return function

    def serve(self, *command):
        server = self.spawn(command or ["./prog"])
        assert read_line(server.stdout) == "ready\n"
        return server

    def attach(self, pid, *arguments, prefix=(), stdout=DEVNULL):
        command = [*prefix, *self.command_line("--json", "report.json", "-p", pid, *(arguments or ["target"]))]
        tracer = self.spawn(command, stdin=DEVNULL, stdout=stdout, stderr=PIPE)
        self.announcement = read_line(tracer.stderr)
        if "Yama" in self.announcement:
            pytest.skip("Yama keeps this user from attaching")
        assert self.announcement.startswith("c2sys: tracing")
        return tracer

    def finish(self, tracer, number=signal.SIGINT):
        if number:
            tracer.send_signal(number)
        assert tracer.wait(PATIENCE) == 0, tracer.stderr.read()
        return self.report()


def unwrapped(text):
    """The text with each warning, verdict, finding and pattern on one line again."""
    text = re.sub(r"(?m)^((?:warning|ok|FAILED): .*)((?:\n  (?! |warning: ).*)+)", _joined, text)
    return re.sub(r"(?m)^(  \S.*)((?:\n    \S.*)+)", _joined, text)


def _joined(match):
    return " ".join([match[1], *map(str.strip, match[2].splitlines()[1:])])


def ask(server, line):
    server.stdin.write(f"{line}\n".encode())
    return read_line(server.stdout).strip()


def _kill_group(process):
    if process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
