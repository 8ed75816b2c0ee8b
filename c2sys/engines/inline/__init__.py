"""The inline engine: jumps at entries, return addresses and syscalls lead to an agent that counts inside the target."""

from c2sys.engines.catalog import NEEDS_STOPS, Capabilities

CAPABILITIES = Capabilities(rank=0, needs_root=False, stops_threads=False, refusals=NEEDS_STOPS)
