"""The ptrace engine: breakpoints at entries and return addresses, and a stop at each syscall between."""
