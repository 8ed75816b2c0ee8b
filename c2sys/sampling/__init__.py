"""--profile: on-CPU stacks through perf_event_open. It runs in the front process, and stops no target."""
