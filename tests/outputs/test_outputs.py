"""Text, files, metrics and the page."""

import json
import os
import re
import signal
import subprocess
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from reports import make_report
from support import IS_ROOT, ROOT, ask, assert_refused, checked, eventually, need, read_line
from timed_reports import MS, QUICK, SYNC, call, function, report

import c2sys
from c2sys.base.text import printable
from c2sys.output import metrics
from c2sys.output.page.document import render

SAVED = ROOT / "tests/saved/c2sys-1.json"


def test_the_summary(lab):
    lab.compile("mail_queue.c", "-O2 -g")
    lab.trace("maintain")
    for line in (
        "maintain: 204 calls, 400 syscalls (1.96 per call)",
        "Total syscalls witnessed:",
        "           value  ------------- Distribution ------------- count",
        "               0 |@@@@@@@@@@@@@@@@@@@@@@@@@@@@@            147",
        "               4 |@@@@@@@@@@@                              56",
        "              16 |                                         0",
        "  56 calls x 7: fcntl 2, close, connect, getsockopt, setsockopt, socket",
    ):
        assert line in lab.text.splitlines()
    assert re.search(r"(?m)^  connect +57 +0\.28 +57 +[\d.]+ .?s +ENOENT$", lab.text)


def test_an_export_on_stdout_has_it_to_itself(lab):
    lab.compile("mail_queue.c", "-O2 -g")
    result = lab.c2sys("--json", "-", "maintain", "--", "./prog")
    assert checked(json.loads(result.stdout))["functions"][0]["calls"] == 204
    assert "queue drained" in result.stderr and "204 calls" in result.stderr


@pytest.mark.parametrize("option", ["--json", "--html", "--folded", "--timeline", "--metrics", "-o"])
@pytest.mark.parametrize("path", ["missing/file", ".", "/proc/file"])
def test_an_unwritable_path_is_refused_before_the_command_runs(lab, option, path):
    assert_refused(lab.c2sys(option, path, "main", "--", "touch", "ran"), f"cannot write {path}")
    assert os.listdir(lab.folder) == []


def test_two_outputs_cannot_share_a_file(lab):
    assert_refused(lab.c2sys("--json", "out", "--html", "./out", "main", "--", "true"), "would write over")
    assert_refused(lab.c2sys("-o", SAVED, "--load", SAVED), "would write over")


def test_a_link_and_a_mode_survive_an_export(lab):
    (lab.folder / "real").touch(0o600)
    (lab.folder / "link").symlink_to("real")
    assert lab.c2sys("--json", "link", "--load", SAVED).returncode == 0
    assert (lab.folder / "link").is_symlink() and (lab.folder / "real").stat().st_mode & 0o777 == 0o600
    assert lab.report("real") == c2sys.load(SAVED).to_json()


def test_intervals_replace_the_exports_whole(each_lab):
    each_lab.compile("on_demand.c")
    server = each_lab.serve()
    tracer = each_lab.attach(server.pid, "-q", "-i", "20ms", "--metrics", "c2sys.prom", "target")
    for calls in (1, 2, 3):
        ask(server, 2)
        eventually(
            lambda calls=calls: (
                (each_lab.folder / "report.json").exists() and each_lab.report()["functions"][0]["calls"] == calls
            ),
            "no interval showed the call",
        )
    each_lab.finish(tracer)
    sample = 'c2sys_syscalls_total{file="c2sys.prom",program="prog",function="target",syscall="getppid"} 6\n'
    assert sample in (each_lab.folder / "c2sys.prom").read_text()
    assert sorted(os.listdir(each_lab.folder)) == ["c2sys.prom", "prog", "report.json"]


def test_a_full_disk_costs_neither_the_target_nor_the_last_report(lab):
    need("prlimit")
    lab.compile("on_demand.c")
    server = lab.serve()
    tracer = lab.attach(server.pid, "-q", "-i", "20ms", "target")
    eventually((lab.folder / "report.json").exists, "no report came")
    subprocess.run(["prlimit", "--pid", str(tracer.pid), "--fsize=100"], check=True)
    assert "cannot write report.json" in read_line(tracer.stderr)
    assert ask(server, 1) == "done"
    tracer.send_signal(signal.SIGINT)
    assert tracer.wait() == 125
    assert lab.report()["functions"][0]["calls"] == 0
    assert sorted(os.listdir(lab.folder)) == ["prog", "report.json"]


def test_promtool_accepts_the_metrics(lab):
    need("promtool")
    text = metrics.render(make_report([({"read": 3}, 5000), ({}, 10**12)], name='a"\\\n\x1b', label='"}\n'))
    assert lab.run(["promtool", "check", "metrics"], text.encode()).returncode == 0
    assert re.search(r'c2sys_syscalls_per_call_bucket\{.*le="1"\} 1\n.*le="3"\} 2\n', text)


@given(st.text())
def test_text_from_the_target_cannot_steer_a_terminal(text):
    shown = printable(text)
    assert shown.isprintable()
    pieces = (re.escape(letter) if letter.isprintable() else rf"\\[xuU]0*{ord(letter):x}" for letter in text)
    assert re.fullmatch("".join(pieces), shown)


BROWSER_SCRIPT = """<script>
window.alert = () => { document.title = "hijacked"; };
addEventListener("load", () => {
  const widths = () => [...document.querySelectorAll(".frame")].map(frame => [frame.textContent, frame.style.width]);
  const found = {before: widths(), images: document.images.length, text: document.body.innerText};
  const flame = [...document.querySelectorAll(".flame")].find(card => card.dataset.tree.includes("onerror"));
  const search = flame.querySelector("input");
  search.value = "ONERROR";
  search.dispatchEvent(new Event("input"));
  found.matches = [document.querySelectorAll(".match").length, flame.querySelector(".matches").textContent];
  document.querySelector(".match").click();
  found.zoomed = widths();
  found.title = document.title;
  document.body.textContent = "RESULT" + encodeURIComponent(JSON.stringify(found)) + "RESULT";
});
</script>"""


def in_a_browser(lab, page, script):
    (lab.folder / "driven.html").write_text(page.replace("<body>", "<body>" + script))
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--user-data-dir=profile", *quiet]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", *["--no-sandbox"] * IS_ROOT]
    dump = lab.run(["chromium", *flags, "--dump-dom", (lab.folder / "driven.html").as_uri()]).stdout
    return json.loads(unquote(dump.split("RESULT")[-2]))


def test_the_page_in_a_browser(lab):
    lab.build("$CC -O2 $SRC/labels.c -o prog", "chromium")
    lab.trace("--label", "str(arg0)", "--html", "page.html", "--folded", "stacks", "named", "target")
    page = (lab.folder / "page.html").read_text()
    assert not re.search(r"https?:|<link|<img", page)
    assert "named;</script><img src=x onerror=alert(1)>\\x3bx;" in (lab.folder / "stacks").read_text()
    found = in_a_browser(lab, page, BROWSER_SCRIPT)
    assert (found["images"], found["title"]) == (0, "c2sys: named, target")
    assert "</script><script>alert(1)</script>" in found["text"]
    assert ["</script><img src=x onerror=alert(1)>;x", "100%"] in found["zoomed"]
    assert found["matches"] == [1, "Matched 5 syscalls, 100.0%"]


BARS_SCRIPT = """<script>
addEventListener("load", () => {
  const width = element => element.getBoundingClientRect().width;
  const parts = bar => [...bar.children].map(part => [part.className, Math.round(100 * width(part) / width(bar))]);
  const calls = [...document.querySelectorAll(".call .parts")];
  const found = {
    rows: [...document.querySelectorAll(".causes .parts")].map(parts),
    calls: calls.map(parts),
    ratio: width(calls[1]) / width(calls[0]),
    folded: document.body.innerText,
  };
  document.querySelectorAll(".call summary").forEach(summary => summary.click());
  found.opened = document.body.innerText;
  found.overflows = document.documentElement.scrollWidth > innerWidth;
  document.body.textContent = "RESULT" + encodeURIComponent(JSON.stringify(found)) + "RESULT";
});
</script>"""


def test_the_page_draws_time_by_its_causes(lab):
    need("chromium")
    waiting = call(20 * MS, "x" * 300, cpu=5 * MS, samples=[("serve <b>sort</b>", 1)])
    found = in_a_browser(lab, render(report(function("serve", [QUICK, SYNC, waiting], slowest=2))), BARS_SCRIPT)
    assert found["rows"] == [[["own", 61], ["kind1", 39]], [["own", 1], ["kind0", 99]], [["own", 100]]]
    assert found["calls"] == [[["own", 25], ["off", 75]], [["own", 1], ["kind0", 99]]]
    assert found["ratio"] == pytest.approx(7.9 / 20, abs=0.01) and not found["overflows"]
    for stack in ("serve > flush_log > fdatasync", "serve > <b>sort</b>"):
        assert stack in found["opened"] and stack not in found["folded"]
