"""The log of decisions that --debug asks for. While it is off, a call costs one test and no import."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from c2sys.base.text import printable

if TYPE_CHECKING:
    from logging import Logger

_logger: "Logger | None" = None


def log(message: str, *arguments: object) -> None:
    """Log a decision. The arguments are put into the message with `%`, and only if the log is on."""
    if _logger:
        _logger.debug(message, *arguments, stacklevel=2)


def log_fault() -> None:
    """Log the whole traceback of the exception that is being handled."""
    if _logger:
        _logger.debug("internal fault", exc_info=True, stacklevel=2)


def enable(write: Callable[[str], None]) -> None:
    """Turn the log on for this process. `write` gets each line, printable and without its newline."""
    import logging  # Here, for start-up time.

    class LineHandler(logging.Handler):
        """Hands each line of a record to `write`."""

        def emit(self, record: logging.LogRecord) -> None:
            text = self.format(record)
            for line in text.split("\n") if record.exc_info else [text]:
                write(printable(line))

    handler = LineHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s.%(msecs)03d %(module)s: %(message)s", "%H:%M:%S"))
    # It stands outside logging's tree, so that a caller's own configuration neither mutes nor repeats it.
    global _logger
    _logger = logging.Logger("c2sys", logging.DEBUG)
    _logger.addHandler(handler)


def disable() -> None:
    """Turn the log off again."""
    global _logger
    _logger = None
