"""The in-kernel engine: uprobes at entries and return sites, and the raw syscall tracepoints."""
