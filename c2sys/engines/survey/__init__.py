"""The survey: every syscall of every thread, by the functions on its stack. It changes no code."""
