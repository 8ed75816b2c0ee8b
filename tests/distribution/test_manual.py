"""What the README, the docs and the examples tell a reader to run."""

import os
import re
import shutil
import sys
import sysconfig

import pytest
from support import ROOT, need

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*.md"))]
# This page needs a repository, which another test sets up in its own way.
LIVE_PAGES = ("slow_command.md",)


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


@pytest.fixture
def clone(lab, monkeypatch):
    """A folder as `make demo` leaves it, with the environment active."""
    lab.build("mkdir build && $CC -O1 -g $SRC/../../examples/mail_queue.c -o build/mail_queue")
    shutil.copytree(ROOT / "examples", lab.folder / "examples")
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"])
    return lab


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_snippets(clone, page):
    for snippet in blocks(page, "python"):
        (clone.folder / "test_snippet.py").write_text(snippet)
        runner = ["-m", "pytest"] if "def test_" in snippet else []
        result = clone.run([sys.executable, *runner, "test_snippet.py"])
        assert result.returncode == 0, snippet + result.stdout + result.stderr


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "console") and page.name not in LIVE_PAGES],
    ids=lambda page: page.name,
)
def test_transcripts_show_the_true_counts(clone, page):
    need("go", "cmake")
    for block in [each for each in blocks(page, "console") if " -p " not in each]:  # An attach needs a server.
        for command, shown in re.findall(r"(?m)^\$ ((?:.*\\\n)*.*)\n((?:[^$].*\n|\n)*)", block):
            result = clone.run(["bash", "-c", command])
            output = result.stdout + result.stderr
            assert result.returncode == (123 if "FAILED" in shown else 0), command + output
            counts = re.findall(r"(?m)^\S+: \d+ calls?, .*|^  \d+ calls? x .*|^FAILED: .{40}|^ok: .*", shown)
            assert [line for line in counts if line not in output] == [], output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], name
