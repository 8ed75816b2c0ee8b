"""Debian's sqlite3, redis and nginx, and CPython, as in examples/."""

import os
import socket
import sys

from support import IS_ROOT, ROOT, eventually, need, totals


def patterns(function):
    return [(row["calls"], row["syscalls"]) for row in function["patterns"]]


def connect(lab, name):
    connection = lab.enter_context(socket.socket(socket.AF_UNIX))
    folder = os.open(lab.folder, os.O_PATH)  # The full path may be too long for a socket address.
    lab.callback(os.close, folder)
    eventually(lambda: connection.connect_ex(f"/proc/self/fd/{folder}/{name}") == 0, "the server does not listen")
    return lab.enter_context(connection.makefile("rwb", 0))


def run_sqlite(lab, *options):
    need("sqlite3")
    (lab.folder / "t.db").unlink(missing_ok=True)
    lab.run(["sqlite3", "t.db", "pragma journal_mode=wal; create table t(x)"])
    (lab.folder / "inserts.sql").write_text("".join(f"insert into t values({n});\n" for n in range(20)))
    lab.c2sys(*options, "--json", "report.json", "sqlite3_step", "--", "sqlite3", "t.db", ".read inserts.sql")
    return lab.report()["functions"][0]


def test_sqlite(each_lab):
    function = run_sqlite(each_lab)
    assert function["calls"] == 22
    assert patterns(function)[0] == (19, {"fcntl": 6, "pwrite64": 2, "fdatasync": 1})


def test_python(each_lab):
    command = [sys.executable, "-I", "-S", "-c", "import posix\nfor _ in range(50): posix.getppid()\nposix.umask(0)"]
    function = each_lab.function("-q", "-e", "getppid,umask", "PyEval_EvalCode", command=command)
    assert [row for row in patterns(function) if row[1]] == [(1, {"getppid": 50, "umask": 1})]


def test_the_tree_changes_no_total_of_sqlite_or_python(lab):
    plain, tree = run_sqlite(lab), run_sqlite(lab, "--tree")
    assert totals(plain) == totals(tree) != {}
    assert not any("[incomplete stack]" in row["frames"] for row in tree["stacks"])
    command = [sys.executable, "-I", "-S", "-B", "-c", "import json"]
    plain, tree = (
        lab.function("-q", "-e", "%file", *options, "Py_RunMain", command=command) for options in ([], ["--tree"])
    )
    assert totals(plain) == totals(tree) != {}


def start_redis(lab):
    need("redis-server")
    options = "--port 0 --unixsocket redis.sock --appendonly yes --appendfsync always --logfile redis.log"
    server = lab.spawn(["redis-server", *options.split(), "--save", ""])
    client = connect(lab, "redis.sock")

    def send(command):
        client.write(command.encode() + b"\r\n")
        return client.readline()

    eventually(lambda: send("SET warm up") == b"+OK\r\n", "redis does not answer")
    return server, send


def test_redis(each_lab):
    check_redis(each_lab)


def test_redis_with_a_tree(lab):
    check_redis(lab, "--tree")
    stacks = lab.report()["functions"][0]["stacks"]
    assert sum(row["count"] for row in stacks if row["syscall"] == "fdatasync") == 100


def check_redis(lab, *options):
    server, send = start_redis(lab)
    tracer = lab.attach(server.pid, "-q", *options, "flushAppendOnlyFile", "rdbSave")
    assert [send(f"SET key{n} value") for n in range(100)] == [b"+OK\r\n"] * 100
    send("BGSAVE")
    eventually(lambda: "terminated with success" in (lab.folder / "redis.log").read_text(), "the save never ended")
    flush, save = lab.finish(tracer)["functions"]
    assert [row for row in patterns(flush) if row[1]] == [(100, {"fdatasync": 1, "write": 1})]
    assert save["calls"] == 1 and save["threads"][0]["pid"] != server.pid
    assert send("PING") == b"+PONG\r\n"


def test_nginx(each_lab):
    need("nginx")
    (each_lab.folder / "small.txt").write_text("hello\n")
    (each_lab.folder / "nginx.conf").write_text((ROOT / "examples/nginx.conf").read_text())
    master = each_lab.spawn(
        ["nginx", "-p", ".", "-e", "error.log", "-c", "nginx.conf", *["-g", "user root;"] * IS_ROOT]
    )
    client = connect(each_lab, "nginx.sock")

    def fetch():
        client.write(b"GET /small.txt HTTP/1.1\r\nHost: test\r\n\r\n")
        assert b"hello\n" in iter(client.readline, b"")

    fetch()
    tracer = each_lab.attach(master.pid, "-q", "--children", "ngx_http_process_request")
    for _ in range(21):
        fetch()
    (function,) = each_lab.finish(tracer)["functions"]
    assert function["calls"] >= 20 and [sum(syscalls.values()) for _, syscalls in patterns(function)] == [6]
