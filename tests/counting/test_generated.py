"""Random programs, and a model that knows each one's answer. C2SYS_TEST_SEEDS=100 tries more of them."""

import hashlib
import os
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from random import Random

import pytest
from support import outcomes

from c2sys.report.warnings import INEXACT

SEEDS = range(int(os.environ.get("C2SYS_TEST_SEEDS", 2)))
SCENARIOS, DEEPEST, NAMES = 24, 6, "abc"
# How many of these libc makes, to start a thread or to restore a signal mask, is its own affair.
UNCOUNTED = "!clone,clone3,futex,rt_sigprocmask,rt_sigaction,mmap,munmap,mprotect,brk,getrandom"
JUMPS = [("_setjmp(%s)", "_longjmp"), ("setjmp(%s)", "longjmp"), ("sigsetjmp(%s, 1)", "siglongjmp")]


@dataclass
class Syscall:
    name: str


@dataclass
class Call:
    name: str
    body: list
    tail: "Call | None"


@dataclass
class Signal:
    stack: str
    body: list
    tail: Call | None


@dataclass
class Catch:
    buffer: int
    kind: int
    body: list


@dataclass
class Jump:
    buffer: int
    kind: int


@dataclass
class Twice:
    body: list


@dataclass
class Threads:
    body: list


@dataclass
class ExitThread:
    pass


@dataclass(frozen=True)
class Author:
    """Makes up the steps that are possible at one place in a scenario."""

    random: Random
    depth: int = 0
    # The kind of each enclosing `Catch` of this thread.
    catches: tuple[int, ...] = ()
    is_main_thread: bool = True

    def body(self):
        steps = [replace(self, depth=self.depth + 1).step() for _ in range(self.random.randint(1, 3))]
        if self.catches and self.random.random() < 0.3:
            buffer = self.random.randrange(len(self.catches))
            steps.append(Jump(buffer, self.catches[buffer]))
        elif not self.is_main_thread and self.random.random() < 0.03:
            steps.append(ExitThread())
        return steps

    def step(self):
        weights = {self.syscall: self.depth}
        if self.depth < DEEPEST:
            weights |= {self.call: 4, self.signal: 2, self.catch: 2, self.twice: 0.5}
            weights[self.threads] = 0.3 * self.is_main_thread
        return self.random.choices(list(weights), list(weights.values()))[0]()

    def syscall(self):
        return Syscall(self.random.choice(["getppid", "getuid", "getgid"]))

    def call(self):
        return Call(self.random.choice(NAMES), self.body(), self.tail())

    def tail(self):
        return replace(self, depth=self.depth + 1).call() if self.random.random() < 0.3 else None

    def signal(self):
        return Signal(self.random.choice(["OWN_STACK", "ALTERNATE_STACK"]), self.body(), self.tail())

    def catch(self):
        kind = self.random.randrange(len(JUMPS))
        return Catch(len(self.catches), kind, replace(self, catches=(*self.catches, kind)).body())

    def twice(self):
        return Twice(self.body())

    def threads(self):
        return Threads(replace(self, catches=(), is_main_thread=False).body())


class Left(Exception):
    """Frames are being left, for a jump buffer or because the thread ends."""

    def __init__(self, outcome, buffer=None):
        self.outcome, self.buffer = outcome, buffer


class Model:
    """Runs steps in one thread by the rules that users are promised, and notes each call's outcome and syscalls."""

    def __init__(self, finished):
        self._finished, self._open = finished, {}

    def run(self, steps):
        for step in filter(None, steps):
            match step:
                case Syscall(name):
                    self._count(name)
                case Call(name, body, tail):
                    self._call(name, [*body, tail])
                case Signal(_, body, tail):
                    self.run([Syscall("tgkill"), *body, tail, Syscall("rt_sigreturn")])
                case Catch(buffer, _, body):
                    self._catch(buffer, body)
                case Jump(buffer, _):
                    raise Left("unwound", buffer)
                case Twice(body):
                    self.run(body * 2)
                case Threads(body):
                    for _ in range(2):
                        with suppress(Left):
                            Model(self._finished).run(body)
                case ExitThread():
                    self._count("exit")
                    raise Left("exited")

    def _count(self, name):
        for syscalls in self._open.values():
            syscalls[name] += 1

    def _call(self, name, steps):
        if name in self._open:
            self.run(steps)
            return
        self._open[name], outcome = Counter(), "returned"
        try:
            self.run(steps)
        except Left as left:
            outcome = left.outcome
            raise
        finally:
            self._finished[name].append((outcome, pattern(self._open.pop(name))))

    def _catch(self, buffer, steps):
        try:
            self.run(steps)
        except Left as left:
            if left.buffer != buffer:
                raise


class Source:
    """One scenario in C. It has traced functions of its own, so that a wrong count points at it."""

    def __init__(self, number, steps):
        self._number = number
        self.lines = [f"FUNCTION(traced_{number}_{name})" for name in NAMES]
        self.start = f"in_main_thread({self._body(steps)});"

    def _define(self, kind, template):
        name = f"{kind}_{self._number}_{len(self.lines)}"
        self.lines.append(template.replace("@", name))
        return name

    def _body(self, steps):
        return self._define("body", f"static void @(void) {self._block(steps)}")

    def _plan(self, body, tail):
        rest = f", traced_{self._number}_{tail.name}, {self._plan(tail.body, tail.tail)}" if tail else ""
        return "&" + self._define("plan", f"static const struct plan @ = {{{self._body(body)}{rest}}};")

    def _block(self, steps):
        return "{ " + " ".join(map(self._statement, steps)) + " }"

    def _statement(self, step):
        match step:
            case Syscall(name):
                return f"syscall(SYS_{name});"
            case Call(name, body, tail):
                return f"traced_{self._number}_{name}({self._plan(body, tail)});"
            case Signal(stack, body, tail):
                return f"RAISE({stack}, {self._plan(body, tail)});"
            case Catch(buffer, kind, body):
                return f"if (!{JUMPS[kind][0] % f'buffers[{buffer}]'}) {self._block(body)}"
            case Jump(buffer, kind):
                return f"{JUMPS[kind][1]}(buffers[{buffer}], 1);"
            case Twice(body):
                return f"for (volatile int turn = 0; turn < 2; turn++) {self._block(body)}"
            case Threads(body):
                return f"in_two_threads({self._body(body)});"
            case ExitThread():
                return "syscall(SYS_exit, 0);"


def pattern(syscalls):
    return " ".join(f"{name}={count}" for name, count in sorted(syscalls.items()))


def predicted(steps):
    """For each function: its outcomes, and how many calls had each pattern."""
    finished = defaultdict(list)
    Model(finished).run([Twice(steps)])
    return {name: tuple(map(Counter, zip(*calls, strict=True))) for name, calls in finished.items()}


def reported(function):
    return outcomes(function), {pattern(row["syscalls"]): row["calls"] for row in function["patterns"]}


def scenario(seed, number):
    author = Author(Random(f"{seed}/{number}"))
    return author.body() if number % 3 else [author.threads()]


def build(lab, sources, flags):
    lines = ['#include "generated.h"', *(line for source in sources for line in source.lines)]
    lines += ["int main(void) {", *(source.start for source in sources), "}"]
    (path := lab.folder / "generated.c").write_text("\n".join(lines))
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    lab.build(f"$CC {flags} -pthread -I$SRC $GENERATED -o prog # {digest}")


@pytest.mark.every_engine
@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_program(each_lab, seed, monkeypatch):
    scenarios = [scenario(seed, number) for number in range(SCENARIOS)]
    sources = [Source(number, steps) for number, steps in enumerate(scenarios)]
    monkeypatch.setenv("GENERATED", str(each_lab.folder / "generated.c"))
    # The fortified longjmp refuses to leave an alternate stack that lies within the thread's own.
    build(each_lab, sources, "-O1 -foptimize-sibling-calls -U_FORTIFY_SOURCE" + " -static" * (seed % 2))
    report = each_lab.trace("-q", "-o", "text", "-e", UNCOUNTED, "traced_*")
    functions = {function["name"]: function for function in report["functions"]}
    for number, steps in enumerate(scenarios):
        found = {name: reported(each) for name in NAMES if (each := functions.get(f"traced_{number}_{name}"))}
        text = "\n".join([*sources[number].lines, sources[number].start])
        assert found == predicted(steps), f"seed {seed}, scenario {number}:\n{text}"
    assert [warning for warning in report["warnings"] if warning["code"] in INEXACT] == []
