"""Following processes with ptrace: attach, fork, exec, libraries, signals and detach. Both engines use it."""
