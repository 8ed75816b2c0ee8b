"""Taking the secrets out of a command line, before it is saved.

The patterns are compiled when they are first used, for start-up time.
"""

import os
import re
import shlex
from collections.abc import Sequence

from c2sys.base import shell

MASK = "***"
# A script that is quoted within more scripts than this is masked whole.
_DEEPEST = 8

_SECRET_NAME = r"""(?x)
    (?i: secret | credential | cookie | bearer | signature | session.?id | pass(?:w|phrase|code) )
  | (?i: token(?!iz) | auth(?!or(?!i[sz])) )                             # Not tokenizer or author.
  | (?i: (?<!by)pass(?:in|out)? | keys? | pwd? | creds? | jwt | dsn ) (?![a-z])  # At the end of a word, as in apikey.
  | (?<![A-Za-z]) (?i: pin | t?otp | pat | sig | psk ) (?![A-Za-z])       # Only as a whole word.
"""
_TAKES_NO_VALUE = r"--(?:no|ask|skip)-.*|.*-(?:stdin|prompt)"
_SHELL = r"(?:a|ba|da|k|mk|z|c|tc|fi)?sh|su|runuser|script|flock"
# These hand their arguments to a shell, with no -c.
_RUNS_SCRIPTS = frozenset({"ssh", "watch", "eval"})
# After these words, NAME=value sets a variable whatever the name.
_SETTER = r"""(?x) env | sudo | doas | export | declare | typeset | local | readonly | g?make | -[eE]
    | --(?:set-?|build-|test_|action_)?(?:env(?:ironment|-vars?)?|arg|var|export)"""
_KEYWORDS = frozenset({"if", "then", "elif", "else", "while", "until", "do", "time", "!", "{"})
# Options whose names tell nothing, by a word that comes before them.
_SECRET_OPTIONS = {
    "curl": ("-u", "-U", "-b", "--user", "--proxy-user"),
    "sshpass": ("-p",),
    "login": ("-p",),
    "mongosh": ("-p",),
    "redis-cli": ("-a",),
    "redis-benchmark": ("-a",),
    "valkey-cli": ("-a",),
    "ldapsearch": ("-w",),
    "sqlcmd": ("-P",),
    "unzip": ("-P",),
    "zip": ("-P",),
}
# Their -p takes a password only in the same word.
_MYSQL = r"(?:mysql|mariadb)[\w-]*"

# In each of these, the secret is what follows the group.
_URL_SECRETS = (
    r"(://[^\s/:\[]*+:)(?!\d+(?:[\s/?,;'\"]|$))(?:(?:(?!://)\S)+|[^/@\n]+)(?=@)",
    r"(https?://)[\w.~%-]{20,}+(?=(?::[^\s/@]*+)?@)",  # A token in place of the user.
    r"((?<![\w.-])[\w.-]++:)[^\s:]{1,200}(?=@(?:tcp|unix)\()",  # Go's MySQL driver.
)
_BEARER = r"(?i)(\bbearer +)[\w.~+/=-]+"
# The name of a header, a JSON member, a query's parameter or a connection string's, up to its value.
_FIELD = r"""(?<![\w./-])([\w.-]++)(?:\\?["'])?+(?: *+= *+|: ++|(?<=["']) *+: *+)"""
_QUOTED_VALUE = r"""(\\?["'])(?:(?!\1)\\.|(?!\1).)*+(\1?)"""


def masked(command: Sequence[str]) -> list[str]:
    """Return the words with `***` for each variable's value, URL's password and secret option's value."""
    reader = _Reader(depth=0, is_setting=False)
    return [reader.masked(word) for word in command]


def without_url_secrets(text: str) -> str:
    """Mask the passwords of URLs. A program may well try an argument as a path, so paths need this too."""
    if "@" in text:
        for pattern in _URL_SECRETS:
            text = re.sub(pattern, rf"\1{MASK}", text)
    return text


def _is_secret(name: str) -> bool:
    return bool(re.search(_SECRET_NAME, name))


class _Reader:
    """Takes the words of one command in order, since those before a word decide what it is."""

    def __init__(self, depth: int, is_setting: bool) -> None:
        self._depth = depth
        # Whether NAME=value would set a variable here.
        self._is_setting = is_setting
        self._previous = ""
        self._secret_options: set[str] = set()
        self._is_mysql = self._is_shell = self._runs_scripts = self._awaits_script = False

    def masked(self, word: str) -> str:
        result = self._masked(word)
        self._note(word)
        return result

    def _masked(self, word: str) -> str:
        if self._awaits_secret() and not re.fullmatch(r"--[a-z-]*", word):
            return MASK
        if (self._awaits_script or (self._runs_scripts and " " in word)) and not word.startswith("-"):
            return _masked_script(word, self._depth + 1, is_shell=True)
        if len(word) > 2 and (word[:2] in self._secret_options or (self._is_mysql and word[:2] == "-p")):
            return word[:2] + MASK
        return _masked_header(word) or self._masked_pair(word) or _masked_text(word, self._depth)

    def _awaits_secret(self) -> bool:
        option = self._previous
        if option in self._secret_options:
            return True
        return (
            bool(re.fullmatch(r"-[\w.:-]+", option))
            and _is_secret(option)
            and not re.fullmatch(_TAKES_NO_VALUE, option)
        )

    def _masked_pair(self, word: str) -> str | None:
        """Mask NAME=value or --option=value, if that is what the word is."""
        name, is_pair, value = word.partition("=")
        if not is_pair or not re.fullmatch(r"[\w.:+%\[\]-]+", name):
            return None
        # A name in capitals is a variable's anywhere, also behind an option's letter, as in -eNAME=value.
        is_in_capitals = re.fullmatch(r"(-[A-Za-z])?[A-Z_][A-Z0-9_]*\+?", name)
        is_variable = is_in_capitals or (self._is_setting and not name.startswith("-"))
        if is_variable or _is_secret(name) or name in self._secret_options:
            return f"{name}={MASK}"
        if self._depth > _DEEPEST:
            return MASK
        if name in ("--command", "--split-string"):
            return f"{name}={_masked_script(value, self._depth + 1, is_shell=True)}"
        return f"{name}={_Reader(self._depth + 1, bool(re.fullmatch(_SETTER, name))).masked(value)}"

    def _note(self, word: str) -> None:
        name = os.path.basename(word)
        self._secret_options.update(_SECRET_OPTIONS.get(name, ()))
        self._is_mysql |= bool(re.fullmatch(_MYSQL, name))
        self._is_shell |= bool(re.fullmatch(_SHELL, name))
        self._runs_scripts |= name in _RUNS_SCRIPTS
        starts_script = self._is_shell and bool(re.fullmatch(r"-[a-z]*c[a-z]*|--command", word))
        self._awaits_script = starts_script or (self._awaits_script and word.startswith("-"))
        # A setter's own options, and their values, come before the program that it runs.
        may_be_program = not (
            "=" in word or word in _KEYWORDS or word.startswith("-") or self._previous.startswith("-")
        )
        self._is_setting = bool(re.fullmatch(_SETTER, name)) or (self._is_setting and not may_be_program)
        self._previous = word


def _masked_header(word: str) -> str | None:
    """Mask `Name: value`, if that is what the word is and the name suggests a secret."""
    header = re.match(r"([\w-]++):(?!//) *+(?=.)", word)
    return header[0] + MASK if header and _is_secret(header[1]) else None


def _masked_text(word: str, depth: int) -> str:
    """Mask a word that may be anything: a URL, JSON, a connection string, or a command for some other program."""
    if any(token[0] != word for token in shell.tokens(word)):
        return _masked_script(word, depth + 1, is_shell=False)
    return _masked_fields(word)


def _masked_script(script: str, depth: int, is_shell: bool) -> str:
    """Mask each command of a script, and leave the rest as it was written."""
    if depth > _DEEPEST:
        return MASK
    reader = _Reader(depth, is_shell)
    pieces = []
    end = 0
    for token in shell.tokens(script):
        pieces.append(script[end : token.start()])
        end = token.end()
        if token[0] in shell.SEPARATORS:
            reader = _Reader(depth, is_shell)
        pieces.append(_masked_token(token[0], reader, depth))
    return _masked_fields("".join(pieces) + script[end:])


def _masked_token(token: str, reader: _Reader, depth: int) -> str:
    if token in shell.SEPARATORS or token == "\\\n":
        return token
    if token.startswith("#"):
        text = token.lstrip("#")
        return token.removesuffix(text) + _masked_script(text, depth + 1, is_shell=False)
    word = shell.unquoted(token)
    result = reader.masked(word)
    if result == word:
        return token
    if word and word in token:
        return token.replace(word, result)
    return result if re.fullmatch(r"[\w*=:/@.-]+", result) else shlex.quote(result)


def _masked_fields(text: str) -> str:
    """Mask the secrets that any text gives away by their form or their name."""
    text = re.sub(_BEARER, rf"\1{MASK}", without_url_secrets(text))
    pieces = []
    end = 0
    for field in re.finditer(_FIELD, text):
        if field.start() >= end and _is_secret(field[1]):
            pieces.append(text[end : field.end()])
            value, end = _masked_value(text, field)
            pieces.append(value)
    return "".join(pieces) + text[end:]


def _masked_value(text: str, field: re.Match[str]) -> tuple[str, int]:
    """Return what stands for the field's value, and where that ended. A header's runs to the end of its line."""
    if quoted := re.compile(_QUOTED_VALUE).match(text, field.end()):
        return quoted[1] + MASK + quoted[2], quoted.end()
    is_header = field[0].startswith(f"{field[1]}:")
    bare = re.compile(r"""[^\n"']+""" if is_header else r"""[^\s"'&;|)}]+""").match(text, field.end())
    return (MASK, bare.end()) if bare else ("", field.end())
