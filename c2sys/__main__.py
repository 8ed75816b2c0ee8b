"""Where the c2sys command begins. It starts the tracer first, so that both processes import at once."""

# `signal` takes milliseconds to import, during which Ctrl-C would print a traceback.
import _signal  # type: ignore[import-not-found]
import gc
import os
import sys


def main() -> None:
    # Ctrl-C is held back until there is code to clean up after it.
    signal_mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, [_signal.SIGINT])
    _fill_standard_descriptors()
    gc.disable()  # Imports make many objects and no garbage.
    try:
        from c2sys.cli.early import start_tracer  # Here, for start-up time.

        tracer = start_tracer(sys.argv[1:])
        from c2sys.cli.main import run  # Here, for start-up time: the tracer is importing meanwhile.
    except MemoryError:
        os.write(2, b"c2sys: memory ran out; raise the limit (ulimit -v), or free some\n")
        sys.exit(125)
    gc.freeze()
    gc.enable()
    sys.exit(run(sys.argv[1:], tracer, signal_mask))


def _fill_standard_descriptors() -> None:
    """Otherwise a file of ours would take a closed stream's number. The command still finds it closed."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


if __name__ == "__main__":
    main()
