"""No export holds what the target wrote, or the secrets of its command line."""

import json
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

import c2sys
from c2sys.base.masking import masked

SECRET = "hunter2"
EXPORTS = ["--json", "report.json", "--html", "page.html", "--metrics", "metrics", "--folded", "stacks"]
COMMAND = ["env", f"db={SECRET}", "sh", "-c", f"A={SECRET} ls -d x://me:{SECRET}@host; true", "--token", SECRET]
MASKED = ["env", "db=***", "sh", "-c", "A=*** ls -d x://me:***@host; true", "--token", "***"]


def files_with_the_secret(lab):
    return [path.name for path in lab.folder.iterdir() if SECRET in path.read_text()]


@pytest.mark.parametrize(
    "line",
    [
        "env -i -u HOME lower=<a b> odd.name=<c> ./prog size=3",
        "sudo -u www db=<x> nice /usr/bin/env other=<y> prog",
        "docker run -e db=<x> --env=db=<y> --env DB=<z> -eDB=<w> --build-arg pin=<v> image",
        "systemd-run --setenv=db=<x> --property=Environment=DB=<y> prog",
        "make -j4 all CC=<gcc>",
        "prog --password <-x y> --token=<x> -secret <y> --api-key <z> --clientSecret=<w> --verbose",
        "prog --use-token --db-pass <x> --requirepass <y> -Dspring.datasource.password=<z> db.password=<w>",
        "prog postgres://me:<p@ss/w#rd>@host/db --url=redis://:<x>@host:6379 https://<0123456789abcdefghijkl>@host",
        "prog me:<x>@tcp(host)/db https://host/?page=2&access_token=<y>&sort=up",
        "curl -u <me:x> -u<me:y> --user=<me:z> -H Authorization:<Basic eA==> --header=Cookie:<a=b; c=d> host",
        "mysql -u root -p<x> shop",
        "redis-cli -p 6379 -a <x> ping",
        "git -c http.extraHeader=Authorization:<Bearer x> fetch",
        "dd if=/dev/zero of=out bs=1 --author me --keyspace k --bypass 1 --no-password host -p 80 -O=2",
        "prog http://host:8080/a@b ssh://git@host/repo me@host:dir image@sha256:0a --password-stdin host -- a=b",
    ],
)
def test_words(line):
    """What stands in angle brackets is to be masked, and nothing else."""
    pieces = line.replace("<", ">").split(">")
    given = "".join(piece if index % 2 else piece.replace(" ", "\0") for index, piece in enumerate(pieces))
    assert masked(given.split("\0")) == "***".join(pieces[::2]).split(" ")


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("a=1 B='x y' prog size=3 >out", "a=*** B=*** prog size=3 >out"),
        ('cd /; export a="x \\" y"&&b=2 prog|c=3 cat', "cd /; export a=***&&b=*** prog|c=*** cat"),
        ("a=$(echo x y) b=`echo z` c=${d:-x y} e=(x y) prog", "a=*** b=*** c=*** e=*** prog"),
        ("if a=1 prog; then echo $(b=2 prog); fi", "if a=*** prog; then echo $(b=*** prog); fi"),
        ("# don't\na='x y' prog", "# don't\na=*** prog"),
        ("prog --password \\\n 'x y' \"$HOME\"", "prog --password \\\n '***' \"$HOME\""),
        ('psql "postgres://me:x@$HOST/db"', 'psql "postgres://me:***@$HOST/db"'),
        ("sh -c 'a=\"x y\" prog'", "sh -c 'a=*** prog'"),
        ("su --command='a=x prog' me", "su '--command=a=*** prog' me"),
        ("curl -H 'X-Api-Key: x y' host", "curl -H 'X-Api-Key: ***' host"),
        ("""curl -d '{"user": "me", "password": "x y"}'""", """curl -d '{"user": "me", "password": "***"}'"""),
        ("psql 'host=a password=x user=me'", "psql 'host=a password=*** user=me'"),
        ("ssh host 'cd app && db=x prog --token y'", "ssh host 'cd app && db=*** prog --token ***'"),
        ("python3 -c 'x=1; print(x)' it\\'s  \"a  b\"", "python3 -c 'x=1; print(x)' it\\'s  \"a  b\""),
    ],
)
def test_scripts(script, expected):
    """A saved command is masked again as it is loaded, which must change nothing."""
    assert masked(["bash", "-ec", script]) == masked(["bash", "-ec", expected]) == ["bash", "-ec", expected]


awkward_text = st.lists(st.sampled_from([*" \n\\'\"`$()=:;#@-aA\udce9", "://", "key", "sh", "-c", "env"])).map("".join)


@given(awkward_text, st.sampled_from(["env a={}", "prog --token=x{}", "prog --password x{}"]), st.integers(0, 5))
def test_a_value_is_masked_whatever_it_holds_and_however_deep_it_is(noise, form, depth):
    command = [word.format(SECRET + noise + SECRET) for word in form.split()]
    for _ in range(depth):
        command = ["sh", "-c", shlex.join(command)]
    assert SECRET not in "".join(masked(command))


@given(st.lists(awkward_text))
def test_any_words_can_be_masked(noise):
    words = ["prog", *noise, f"--token={SECRET}"]
    assert all(after == before or "***" in after for before, after in zip(words, masked(words), strict=True))
    assert SECRET not in masked(words)[-1]


@pytest.mark.parametrize("piece", ["a", "a=", "a:", "'", '"\\', "x$(", "# ", "://a:", "key=", "a:@", "key: '"])
def test_the_longest_word_that_linux_takes_can_be_masked(piece):
    """A pattern that goes back over its text would take minutes here, and deep recursion would fail."""
    assert masked(["sh", "-c", piece * (2**17 // len(piece)), "--token", SECRET])[-1] == "***"


@pytest.mark.parametrize("arguments", [[], ["--timeline", "timeline", "libc:statx"]], ids=["survey", "calls"])
def test_no_export_of_a_run_holds_a_secret(lab, arguments):
    result = lab.c2sys(*EXPORTS, "--files", *arguments, "--", *COMMAND)
    assert (result.returncode, files_with_the_secret(lab)) == (0, [])
    assert lab.report()["runs"][0]["command"] == MASKED
    assert "/x:/me:***@host" in (lab.folder / "report.json").read_text()


def test_nor_does_a_report_from_python(lab):
    report = c2sys.trace(command=COMMAND)
    report.save(lab.folder / "report.json")
    assert SECRET not in f"{report} {report!r} {report.to_json()} {(lab.folder / 'report.json').read_text()}"
    assert "with each *** filled in" in str(report)


@pytest.mark.parametrize("copies", [1, 2])
def test_an_older_report_loses_its_secrets_as_it_is_loaded(lab, copies):
    document = json.loads((ROOT / "tests/saved/c2sys-1.json").read_text())
    document["runs"][0]["command"] = COMMAND
    (lab.folder / "old").write_text(json.dumps(document))
    assert lab.c2sys(*EXPORTS[:6], "-o", "text", "--load", *["old"] * copies).returncode == 0
    assert files_with_the_secret(lab) == ["old"]
    assert [run["command"] for run in lab.report()["runs"]] == [MASKED] * copies


@pytest.mark.parametrize(("options", "shown"), [([], "..."), (["-F"], "..."), (["-Z"], "..."), (["-v"], f'"{SECRET}"')])
def test_a_timeline_holds_written_data_only_with_verbose(lab, options, shown):
    lab.c2sys(*options, "--timeline", "timeline", "libc:write", "--", "sh", "-c", f"printf {SECRET} >/dev/null")
    events = json.loads((lab.folder / "timeline").read_text())["traceEvents"]
    assert [event["args"]["arguments"] for event in events if event["name"] == "write"] == [f"1</dev/null>, {shown}, 7"]
