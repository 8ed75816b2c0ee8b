"""--label-mask, which the tracer applies while the target waits."""

import regex

from c2sys.errors import UsageError
from c2sys.labels.recipe import BETWEEN, CUT, LONGEST_LABEL, cut_string, joined

_PATIENCE_SECONDS = 0.05
_MOST_TIMEOUTS = 3


class Mask:
    """Replaces each match in a label by a question mark. An expression that backtracks for ever is given up."""

    def __init__(self, expression: str) -> None:
        try:
            self._pattern = regex.compile(expression)
        except (regex.error, OverflowError, RecursionError) as error:
            raise UsageError(f"--label-mask is not a regular expression ({error}); try '[0-9]+'") from None
        self._timeouts = 0

    @property
    def is_given_up(self) -> bool:
        return self._timeouts >= _MOST_TIMEOUTS

    def apply(self, label: str) -> str:
        """Mask a label that is not yet finished, and then cut its values to their usual length."""
        return joined(map(_cut, self._masked_in_time(label).split(BETWEEN)))

    def _masked_in_time(self, label: str) -> str:
        while not self.is_given_up:
            try:
                masked = self._masked(joined(map(self._without_cut_match, label.split(BETWEEN))))
            except TimeoutError:
                self._timeouts += 1
            else:
                self._timeouts = 0
                return masked
        return label

    def _masked(self, label: str) -> str:
        """A match may span the comma between two values. One of nothing, as [0-9]* finds everywhere, is none."""
        parts, done = [], 0
        for match in self._pattern.finditer(label.replace(BETWEEN, ","), timeout=_PATIENCE_SECONDS):
            if match[0]:
                parts += [label[done : match.start()], "?"]
                done = match.end()
        return "".join([*parts, label[done:]])

    def _without_cut_match(self, value: str) -> str:
        """Mask the start of a match whose end was not read, such as a long literal's."""
        text = value.removesuffix(CUT)
        for match in self._pattern.finditer(text, partial=True, timeout=_PATIENCE_SECONDS) if text != value else ():
            if match.partial and match[0]:
                return f"{text[: match.start()]}?{CUT}"
        return value


def _cut(value: str) -> str:
    text = value.removesuffix(CUT)
    return cut_string(text.encode() + b"..." * (text != value), LONGEST_LABEL)
