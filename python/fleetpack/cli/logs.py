"""Logs go to stderr, as lines for people or as JSON, and never hold a secret."""

import json
import logging
import sys
from datetime import UTC, datetime

from fleetpack.support.redaction import redact
from fleetpack.support.times import timestamp
from fleetpack.support.wording import one_line


class _Lines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        line = (
            f"{self.formatTime(record, '%H:%M:%S')} {level}{one_line(redact(record.getMessage()))}"
        )
        if record.exc_info:
            return f"{line}\n{_escaped(self.formatException(record.exc_info))}"
        return line


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": timestamp(datetime.fromtimestamp(record.created, UTC)),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": redact(super().format(record)),
        }
        return json.dumps(entry, separators=(",", ":"))  # in ASCII, so with every control escaped


class _CurrentStderr(logging.Handler):
    """A progress display replaces sys.stderr while it is up."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


def report_fatal(text: str, prefix: str = "") -> None:
    """Print the error that ends a run, as plain text or, if the log is JSON, as a log record."""
    if any(isinstance(handler.formatter, _JsonLines) for handler in logging.getLogger().handlers):
        logging.getLogger("fleetpack").error("%s", text)
    else:
        print(prefix + _escaped(text), file=sys.stderr)


def _escaped(text: str) -> str:
    return "\n".join(map(one_line, redact(text).split("\n")))


def configure_logging(*, as_json: bool = False, verbose: bool = False) -> None:
    handler = _CurrentStderr()
    handler.setFormatter(_JsonLines() if as_json else _Lines())
    root = logging.getLogger()
    root.handlers = [other for other in root.handlers if not isinstance(other, _CurrentStderr)]
    root.addHandler(handler)
    logging.captureWarnings(as_json)
    logging.getLogger("fleetpack").setLevel(logging.DEBUG if verbose else logging.INFO)
