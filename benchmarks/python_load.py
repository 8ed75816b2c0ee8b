"""Python code that takes a turn for each line of its input, and times it: python_load.py syscall|unparse|fib"""

import ast
import os
import sys
import time
from pathlib import Path

CALLS = 20_000


def one_syscall():
    os.getppid()


def call_often():
    for _ in range(CALLS):
        one_syscall()


def fib(number):
    return number if number < 2 else fib(number - 1) + fib(number - 2)


def main(name):
    tree = ast.parse(Path(ast.__file__).with_name("_pydecimal.py").read_bytes())
    work, rounds = {
        "syscall": (call_often, CALLS),
        "unparse": (lambda: ast.unparse(tree), 1),
        "fib": (lambda: fib(23), 1),
    }[name]
    one_syscall()
    work()
    print("ready", flush=True)
    for _ in sys.stdin:
        start = time.perf_counter_ns()
        work()
        print("ns_per_round", (time.perf_counter_ns() - start) // rounds, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
