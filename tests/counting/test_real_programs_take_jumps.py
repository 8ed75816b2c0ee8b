"""On the inline engine, real programs need no breakpoint and no help from ptrace."""

import pytest
import test_real_programs as real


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
def test_every_probe_is_a_jump(lab, trace):
    trace(lab)
    report = lab.report()
    assert report["functions"][0]["calls"] > 0
    assert [each["message"] for each in report["warnings"] if each["code"] == "fallback"] == []
    assert set(report["runs"][0]["engines"]) == {"inline"}
