"""What might grow faster than the job: binaries, threads, functions, children, calls and reports."""

import os
import re
import shutil
import signal
from functools import partial
from pathlib import Path

from benchmarks.harness import C2SYS, PTRACE, Bench, available, bpftrace, has_bpftrace, print_ratio, ratios_of
from benchmarks.users import AS_USER, give_folder, users_c2sys

TRACE = [*PTRACE, "target", "--"]


def run(bench: Bench) -> None:
    give_folder(bench)
    for measure in (_first_probe, _threads, _functions, _children, _short_children, _memory, _pauses, _merging):
        measure(bench)
    _glob_pause(bench)


def _first_probe(bench: Bench) -> None:
    programs = [(["./crowd", 1, 0, 0], "target")]
    if available("node"):
        programs.append((["node", "-e", "console.log('ready'); setInterval(() => {}, 1e6)"], "uv_fs_open"))
    for command, function in programs if available("gdb") and has_bpftrace() else ():
        with bench.running(command, "ready", signal.SIGKILL) as target:
            target.send_signal(signal.SIGSTOP)
            path, attach = os.readlink(f"/proc/{target.pid}/exe"), ["-p", str(target.pid)]
            tracers = {
                "c2sys --engine ptrace": ([*PTRACE, *attach, function], "tracing"),
                "gdb": (["gdb", "-nx", "-batch", *attach, "-ex", f"break {function}"], "Breakpoint 1", 0),
                "bpftrace": bpftrace(target.pid, function),
            }
            title = f"To the first probe in {os.path.basename(path)} ({os.path.getsize(path) / 1e6:.2f} MB), ms"
            bench.compare(title, {name: partial(bench.start_time, *tracer) for name, tracer in tracers.items()})


def _threads(bench: Bench) -> None:
    crowds = {"1 thread": (0, 1, 2000), "1 of 1,000 threads": (999, 1, 2000), "1,000 threads at once": (0, 1000, 4)}
    contenders = {name: partial(bench.round_time, [*TRACE, "./crowd", *crowd]) for name, crowd in crowds.items()}
    bench.compare("Threads, us per call of 7 syscalls", contenders)


def _functions(bench: Bench) -> None:
    contenders = {}
    for count in (500, 5000):
        names = [f"f{number}" for number in range(count)]
        source = "".join(f"void {name}(void) {{ getppid(); }}\n" for name in names)
        source += "int main(void) {" + "".join(f"{name}();" for name in names) + "}"
        (bench.folder / "many.c").write_text("int getppid(void);\n" + source)
        bench.output(["gcc", "many.c", "-o", f"many{count}"])
        contenders[f"{count} functions"] = partial(
            bench.wall_time, [*PTRACE, f"many{count}:f*", "--", f"./many{count}"]
        )
    bench.compare("A glob whose functions are each called once, ms in all", contenders)


def write_makefile(bench: Bench) -> None:
    """Have make start 1,000 short children."""
    (bench.folder / "Makefile").write_text("all: $(shell seq 1000)\n%:\n\t@./load 1 1 0\nMakefile: ;\n")


def _children(bench: Bench) -> None:
    write_makefile(bench)
    prefixes = {"untraced": [], "c2sys --engine ptrace": TRACE}
    prefixes |= {"strace -f -c": ["strace", "-f", "-c"]} if shutil.which("strace") else {}
    contenders = {name: partial(bench.wall_time, [*prefix, "make"]) for name, prefix in prefixes.items()}
    bench.compare("1,000 short children under make, ms in all", contenders)


def _default_and_ptrace() -> dict[str, list]:
    return {"c2sys": users_c2sys(), "c2sys --engine ptrace": [*users_c2sys(), "--engine", "ptrace"]}


def _short_children(bench: Bench) -> None:
    """The first child has the function, since one that is found nowhere is an error."""
    for kind, function, child in (
        ("call the function", "target", "./load 1 1 0"),
        ("have it and never call it", "libc:fsync", "./load 1 1 0"),
        ("do not have it", "target", "/bin/true"),
    ):
        arguments = [function, "--", "sh", "-c", f"./load 1 1 0; for each in $(seq 299); do {child}; done"]
        ways = _default_and_ptrace()
        contenders = {name: partial(bench.wall_time, [*prefix, *arguments]) for name, prefix in ways.items()}
        rounds = bench.compare(f"300 short children that {kind}, ms in all", contenders)
        print_ratio("the default takes {} as long", ratios_of(rounds, *ways), "1.5x")


def _memory(bench: Bench) -> None:
    print("\nPeak memory with a line per call, MB")
    for calls in (20_000, 200_000, 1_000_000):
        tracer_id = "$(awk '/TracerPid/ {print $2}' /proc/$$/status)"
        script = f"./load {calls} 1 0; cat /proc/$PPID/status /proc/{tracer_id}/status"
        output = bench.output(
            [*C2SYS[:-1], "--engine", "ptrace", "-o", "/dev/null", "target", "--", "sh", "-c", script]
        )
        front, tracer = (int(size) / 1000 for size in re.findall(r"VmHWM:\s+(\d+)", output))
        print(f"  {calls:>9} calls: front process {front:.1f}, tracer {tracer:.1f}", flush=True)


def _pauses(bench: Bench) -> None:
    def longest_pause(target, is_traced: bool) -> float:
        def ask() -> float:
            print(file=target.stdin, flush=True)
            return int(target.stdout.readline()) / 1000

        ask()
        bench.output([*PTRACE, "-d", "10ms", "-p", target.pid, "target"] if is_traced else ["sleep", 0.3])
        return ask()

    with bench.running(["./crowd", 1000, 0, 0], "ready", signal.SIGKILL) as target:
        contenders = {"untraced": False, "attach and detach": True}
        title = "Longest pause of a running thread among 1,000 idle ones, us"
        bench.compare(title, {name: partial(longest_pause, target, each) for name, each in contenders.items()})


def _glob_pause(bench: Bench) -> None:
    def longest_pause(prefix: list) -> float:
        with bench.running([*AS_USER, "./pauses"], "ready", signal.SIGKILL) as target:
            bench.output([*prefix, "-d", 1, "-p", target.pid, "libc:*"] if prefix else ["sleep", 2])
            print(file=target.stdin, flush=True)
            return int(target.stdout.readline()) / 1e6

    contenders = {
        name: partial(longest_pause, each) for name, each in {"untraced": [], **_default_and_ptrace()}.items()
    }
    bench.compare("The longest pause under 'libc:*', from attach to detach, ms; the goal is 100", contenders)


def _merging(bench: Bench) -> None:
    bench.function("target", "--", "./load", 2000, 7, 0)
    merge = [*C2SYS, "--load", *[Path("report.json")] * 1000]
    bench.compare("Merging, ms", {"1,000 reports": partial(bench.wall_time, merge)})
