"""Explaining syscalls from inside the target: the agent walks stacks and names files, and the tracer fills the gaps."""
