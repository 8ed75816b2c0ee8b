"""Where the c2sys command begins. It starts the tracer first, so that both processes import at once."""

import os
import sys
from itertools import pairwise, takewhile

_NO_TRACING = {"--load", "--list", "-l", "--help", "-h", "--version", "--profile"}


def main() -> None:
    # Otherwise a file of ours would take a closed stream's number. The command still finds it closed.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    from c2sys.session.tracer import Tracer

    words = list(takewhile("--".__ne__, sys.argv[1:]))
    wants_bpf = "--engine=bpf" in words or ("--engine", "bpf") in pairwise(words)
    try:
        tracer = None if _NO_TRACING.intersection(words) else Tracer("bpf" if wants_bpf else "ptrace")
    except OSError:
        tracer = None  # The session tries again, and says what is wrong.
    from c2sys.cli import main

    sys.exit(main.run(sys.argv[1:], tracer))


if __name__ == "__main__":
    main()
