"""The package, installed outside the checkout as users install it."""

import shutil
import sys
import sysconfig
import tarfile
import venv

import pytest
from support import ROOT, bpf_obstacle, need, per_call


@pytest.fixture
def source(tmp_path):
    litter = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")
    return shutil.copytree(ROOT, tmp_path / "source", ignore=litter)


def succeed(lab, *command):
    result = lab.run(list(map(str, command)))
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install_and_trace(lab, source, requirement):
    """The dependencies are borrowed from this environment, so that no test needs a registry."""
    home = lab.folder / "environment"
    venv.create(home, symlinks=True)
    (next(home.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    succeed(lab, home / "bin/python", "-m", "pip", "install", *offline, requirement)
    shutil.rmtree(source)
    lab.compile("plain.c")
    for engine in ("ptrace", "inline", *(() if bpf_obstacle() else ("bpf",))):
        exports = ("--json", f"{engine}.json", "--html", "page.html")
        lab.run([home / "bin/c2sys", "--engine", engine, *exports, "target", "--", "./prog"])
        report = lab.report(f"{engine}.json")
        assert (report["runs"][0]["engine"], per_call(report["functions"][0])) == (engine, {3: 20})
    assert "<script" in (lab.folder / "page.html").read_text()
    assert succeed(lab, home / "bin/python", "-c", "import c2sys; print(c2sys.__file__)").startswith(str(home))
    assert (home / "share/man/man1/c2sys.1").read_text() == (ROOT / "man/c2sys.1").read_text()
    installed = next(home.glob("lib/*/site-packages/c2sys"))
    assert files_of(installed) == files_of(ROOT / "c2sys")


def files_of(package):
    return {path.relative_to(package) for path in package.rglob("*.*") if path.suffix != ".pyc"}


def test_a_wheel(lab, source):
    succeed(lab, sys.executable, "-m", "build", "--no-isolation", "--outdir", "wheels", source)
    # The man page sends its reader to the source distribution for this page.
    with tarfile.open(next(lab.folder.glob("wheels/*.tar.gz"))) as archive:
        assert any(name.endswith("/docs/limits.md") for name in archive.getnames())
    install_and_trace(lab, source, next(lab.folder.glob("wheels/*.whl")))


@pytest.mark.slow
def test_a_git_url(lab, source):
    need("git")
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], ["commit", "-m", "Everything"]):
        succeed(lab, *git, *step)
    install_and_trace(lab, source, f"git+{source.as_uri()}")
