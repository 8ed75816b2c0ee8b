"""Following threads and processes with ptrace: attach, fork, exec, libraries, signals and detach."""
