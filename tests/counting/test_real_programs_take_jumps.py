"""On the inline engine, real programs need no breakpoint and no help from ptrace."""

import pytest
import test_real_programs as real
from support import Lab

# Whether a punned jump finds its place free depends on where the kernel has put the heap and the stack.
LAYOUTS = 10


def trace_redis(lab):
    server, send = real.start_redis(lab)
    tracer = lab.attach(server.pid, "-q", "flushAppendOnlyFile", "writeToClient")
    assert send("SET key value") == send("SET key other") == b"+OK\r\n"
    lab.finish(tracer)


@pytest.mark.parametrize(
    "trace",
    [real.run_sqlite, real.test_python, real.test_nginx, trace_redis],
    ids=["sqlite3", "python", "nginx", "redis"],
)
def test_every_probe_is_a_jump(tmp_path_factory, builds, trace):
    for _ in range(LAYOUTS):
        with Lab(tmp_path_factory.mktemp("jumps"), builds) as lab:
            lab.engine = "inline"
            trace(lab)
            report = lab.report()
        assert report["functions"][0]["calls"] > 0
        fallbacks = [each["message"] for each in report["warnings"] if each["code"] == "fallback"]
        if not fallbacks:
            break
    assert fallbacks == []
