"""The stacks of CPython 3.11 to 3.14, read from a process's memory. Nothing is run in it."""
