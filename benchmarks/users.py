"""Running c2sys and its targets as an ordinary user, even when the benchmarks are run as root."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

from benchmarks.harness import C2SYS, Bench

IS_ROOT = os.geteuid() == 0
# What goes before a server's command.
AS_USER = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"] * IS_ROOT
_MAY_READ_ALL = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]


def give_folder(bench: Bench) -> None:
    """Let that user's programs write to the benchmarks' folder."""
    if IS_ROOT:
        shutil.chown(bench.folder, "nobody")


@cache
def users_c2sys() -> list:
    """Return the command for c2sys as that user, and say so if it needs a privilege after all."""
    yama = Path("/proc/sys/kernel/yama/ptrace_scope")
    if IS_ROOT and yama.exists() and int(yama.read_text()):
        print("\nc2sys runs as root, since Yama lets no other user attach.")
        return C2SYS
    trial = [*AS_USER, *C2SYS, "libc:exit", "--", "true"]
    if not IS_ROOT or subprocess.run(trial, cwd="/", capture_output=True).returncode == 0:
        return [*AS_USER, *C2SYS]
    print("\nc2sys runs as nobody with CAP_DAC_READ_SEARCH, since its files are closed to that user.")
    return [*AS_USER, *_MAY_READ_ALL, *C2SYS]
