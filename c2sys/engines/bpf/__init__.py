"""The in-kernel engine: uprobes at entries and return sites, and the raw syscall tracepoints."""

from c2sys.engines.catalog import NEEDS_STOPS, Capabilities

CAPABILITIES = Capabilities(rank=2, needs_root=True, stops_threads=False, refusals=NEEDS_STOPS)
