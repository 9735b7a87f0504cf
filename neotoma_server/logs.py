"""JSON logs on standard error. They hold IDs, never values or tokens."""

import logging
import sys
import traceback

import structlog
from structlog.typing import EventDict


def configure_logging(level: str) -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            _describe_exception,
            structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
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
