"""The in-kernel engine: uprobes at entries and return sites, and the raw syscall tracepoints."""

from c2sys.engines.catalog import NEEDS_STOPS, Capabilities

_ONLY_COUNTS = {
    **dict.fromkeys(("survey", "tree", "folded"), "that engine unwinds no stack"),
    **dict.fromkeys(("files", "path"), "that engine reads no path"),
    **dict.fromkeys(("verbose", "failed_only", "timeline"), "that engine keeps no single syscall"),
    "until": "that engine ends a call only with its own frame",
}
CAPABILITIES = Capabilities(rank=2, needs_root=True, stops_threads=False, refusals=_ONLY_COUNTS | NEEDS_STOPS)
