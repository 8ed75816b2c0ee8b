"""The names that a Python function answers to."""

import pytest
from pythons import MARKS, app, caveats, counts, each_python, oldest_and_newest
from support import assert_refused, warnings

PACKAGE = {
    "__init__.py": "from shop._files import Cart, load, early, _save as save\nload.__module__ = 'shop'",
    "_files.py": """
import functools, os
def logged(function):
    @functools.wraps(function)
    def wrapper():
        os.getuid(); function()
    return wrapper
def load(): os.getppid()
@logged
def _save(): os.getppid()
@logged
def other(): os.getppid()
def early(): os.getppid()
early()
class Cart:
    @property
    def total(self): os.getppid()
""",
}
USE = "import shop\nfor _ in range(3): shop.load(), shop.save(), shop._files.other(), shop.Cart().total, shop.early()"


@pytest.fixture
def shop(lab):
    (lab.folder / "shop").mkdir()
    for name, source in PACKAGE.items():
        (lab.folder / "shop" / name).write_text(source)
    return lab


@each_python
def test_a_function_answers_to_its_public_name(shop, python):
    names = ["py:shop.load", "py:shop._files.load", "py:shop.save", "py:shop.Cart.total", "py:shop._files.other"]
    report = shop.trace(*MARKS, *names, command=app(shop, USE, python))
    assert (counts(report), caveats(report)) == (dict.fromkeys(names, (3, 3)), set())


def test_calls_from_before_it_had_that_name_are_warned_of(shop):
    assert warnings(shop.trace(*MARKS, "py:shop.early", command=app(shop, USE))) == {"lost"}


@each_python
def test_each_dataclass_has_its_own_methods(lab, python):
    source = """
    from dataclasses import dataclass, field
    @dataclass
    class Job: owner: int = field(default_factory=os.getppid)
    @dataclass
    class User: number: int = field(default_factory=os.getuid)
    for _ in range(500): Job(), User(), User()
    """
    report = lab.trace(*MARKS, "py:app.Job.__init__", "py:app.User.__i*", command=app(lab, source, python))
    assert counts(report) == {"py:app.Job.__init__": (500, 500), "py:app.User.__init__": (1000, 1000)}


@oldest_and_newest
def test_code_that_is_freed_leaves_its_address_to_another(lab, python):
    source = """
    for n in range(300):
        scope = {"__name__": "ab"[n % 2], "os": os}
        exec("def run(): os.getppid()", scope)
        scope.pop("run")()
    """
    assert counts(lab.trace(*MARKS, "py:a.run", command=app(lab, source, python))) == {"py:a.run": (150, 150)}


@oldest_and_newest
def test_every_name_of_a_survey_is_a_func(lab, python):
    source = """
    import dataclasses
    @dataclasses.dataclass
    class Größe: owner: int = dataclasses.field(default_factory=os.getppid)
    def outer():
        def naïve(): (lambda: Größe())()
        naïve()
    exec(compile("def hook(call): call()", "plugin.py", "exec"), scope := {})
    scope["hook"](outer)
    """
    command = app(lab, source, python)
    rows = lab.trace("-e", "getppid", command=command)["survey"]["functions"]
    # A slow import gives rows too, which have only samples of own code.
    names = [row["func"] for row in rows if row["syscall_count"] and row["func"].startswith("py:")]
    report = lab.trace("-e", "getppid", "--tree", *names, command=command)
    assert len(names) == 6 and counts(report) == dict.fromkeys(names, (1, 1))
    (stack,) = next(each["stacks"] for each in report["functions"] if each["name"] == "py:app.<module>")
    assert sorted(stack["frames"]) == sorted([*names, "getppid"])


def test_a_script_that_renames_a_function_is_told_the_other_name(lab):
    command = app(lab, "def _save(): pass\nsave = _save\nsave()")
    assert_refused(lab.c2sys("py:app.save", "--", *command), "try py:app._save")


def test_a_wrapper_that_hides_its_function_is_not_taken_for_it(lab):
    source = """
    def logged(function): return lambda: function()
    @logged
    def one(): os.getppid()
    @logged
    def other(): os.getuid()
    """
    app(lab, source)
    report = lab.trace(*MARKS, "py:app.one", command=("/usr/bin/python3", "-c", "import app; app.one(); app.other()"))
    assert counts(report) == {"py:app.one": (1, 1)}


@oldest_and_newest
def test_a_glob_works_within_a_public_name(shop, python):
    report = shop.trace(
        *MARKS, "py:shop.Cart.*", "py:os.path.isabs*", command=app(shop, USE + "\nos.path.isabs('')", python)
    )
    assert counts(report)["py:shop._files.Cart.total"] == (3, 3) and counts(report)["py:posixpath.isabs"][0] >= 1


@pytest.mark.parametrize(("name", "advice"), [("handler", "it is a Handler"), ("part", "it is a functools.partial")])
def test_another_kind_of_callable_is_not_shown_as_uncalled(lab, name, advice):
    source = """
    import functools
    class Handler:
        def __call__(self): pass
    handler, part = Handler(), functools.partial(os.getenv, "A")
    handler(), part()
    """
    assert_refused(lab.c2sys(f"py:app.{name}", "--", *app(lab, source)), advice)
