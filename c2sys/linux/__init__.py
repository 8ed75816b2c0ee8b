"""Thin wrappers of procfs, process memory, ptrace and perf_event. They hold no policy."""
