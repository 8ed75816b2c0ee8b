"""Burns time in the interpreter and in the kernel, each in a function of its own, until its input ends."""

import os
import select
import sys


def interpreting():
    total = 0
    for number in range(300_000):
        total += number  # adding


def in_the_kernel(zeros):
    for _ in range(300):
        os.read(zeros, 1 << 17)


def main():
    zeros = os.open("/dev/zero", os.O_RDONLY)
    print("ready", flush=True)
    while not select.select([sys.stdin], [], [], 0)[0]:
        interpreting()
        in_the_kernel(zeros)


main()
