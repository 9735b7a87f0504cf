"""JSON logs on standard error. They hold IDs, never values or tokens."""

import logging
import sys
import traceback
from contextlib import suppress

import structlog
from structlog.typing import EventDict


class _StandardError(structlog.WriteLogger):
    """A full disk or a closed pipe costs the line, and never the call or the task that logs it."""

    def msg(self, message: str) -> None:
        with suppress(OSError):
            super().msg(message)

    debug = info = warning = error = exception = critical = msg


def configure_logging(level: str) -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            _describe_exception,
            structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _StandardError(sys.stderr),
        cache_logger_on_first_use=True,
    )
    # The pool logs a traceback for each connection that a restarting database has cut.
    logging.getLogger("sqlalchemy.pool").setLevel(logging.CRITICAL)


def _describe_exception(_logger: object, _method: str, event: EventDict) -> EventDict:
    """The type and the stack, but not the message, which may quote a user's value."""
    if event.pop("exc_info", None) and (error := sys.exception()):
        event["exception"] = type(error).__name__
        event["stack"] = [
            f"{frame.filename}:{frame.lineno} in {frame.name}"
            for frame in traceback.extract_tb(error.__traceback__)
        ]
    return event
