"""Debian's servers, each listening only on a unix socket."""

import glob
import shutil
import signal
import tempfile
from subprocess import DEVNULL

from support import IS_ROOT, PATIENCE, eventually, need

SERVERS = sorted(glob.glob("/usr/lib/postgresql/*/bin"))
# The server refuses to run as root.
AS_ITS_OWNER = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"] * IS_ROOT


def start_postgres(lab):
    """Return the postmaster's pid, and the command of a client that reads SQL."""
    need(f"{SERVERS[-1]}/postgres" if SERVERS else "postgres", "psql")
    folder = lab.enter_context(tempfile.TemporaryDirectory())
    if IS_ROOT:
        shutil.chown(folder, "nobody")
    lab.run([*AS_ITS_OWNER, f"{SERVERS[-1]}/initdb", "--no-sync", "-A", "trust", "-U", "app", f"{folder}/data"])
    settings = ["-c", "listen_addresses=", "-c", "wal_sync_method=fdatasync", "-c", "wal_writer_delay=10s"]
    server = lab.spawn([*AS_ITS_OWNER, f"{SERVERS[-1]}/postgres", "-D", f"{folder}/data", "-k", folder, *settings])
    lab.callback(server.wait, PATIENCE)
    lab.callback(server.send_signal, signal.SIGQUIT)
    psql = ["psql", "-qXAt", "-v", "ON_ERROR_STOP=1", "-h", folder, "-U", "app", "postgres"]
    eventually(lambda: lab.run(psql, b"create table t(x int)").returncode == 0, "PostgreSQL does not answer")
    return server.pid, psql


def start_redis(lab, *settings):
    """Return the pid of a server at redis.sock."""
    need("redis-server", "redis-cli", "redis-benchmark")
    server = lab.spawn(
        ["redis-server", "--port", "0", "--unixsocket", "redis.sock", "--save", "", *settings], stdout=DEVNULL
    )
    eventually(lambda: lab.run(["redis-cli", "-s", "redis.sock", "ping"]).stdout == "PONG\n", "redis does not answer")
    return server.pid
