"""The ptrace engine: breakpoints at entries and return addresses, and a stop at each syscall between."""

from c2sys.engines.catalog import Capabilities

CAPABILITIES = Capabilities(rank=1, needs_root=False, stops_threads=True, refusals={})
