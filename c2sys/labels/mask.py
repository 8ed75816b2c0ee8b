"""--label-mask, which the tracer applies while the target waits."""

import regex

from c2sys.errors import UsageError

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
        """An expression such as [0-9]* also matches nothing, between any two letters."""
        while not self.is_given_up:
            try:
                masked = self._pattern.sub(lambda match: match[0] and "?", label, timeout=_PATIENCE_SECONDS)
            except TimeoutError:
                self._timeouts += 1
            else:
                self._timeouts = 0
                return masked
        return label
