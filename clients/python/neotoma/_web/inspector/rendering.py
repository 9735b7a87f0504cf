"""The templates, and how they spell values. Everything is escaped; nothing is marked as safe."""

import zlib
from datetime import date, datetime
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from neotoma._cli.text import counted, shown
from neotoma._web.inspector.labels import clipped
from neotoma.values import Reference

_HUES = 8


def url(path: str, /, **parameters: object) -> str:
    """Parameters that are None or empty are left out."""
    given = {name: value for name, value in parameters.items() if value not in (None, "")}
    return f"{path}?{urlencode(given, doseq=True)}" if given else path


def _day(moment: date) -> str:
    return f"{moment.day} {moment:%b} {moment.year}"


def _time(moment: datetime) -> str:
    return f"{_day(moment)}, {moment:%H:%M}"


def _hue(entity_type: str) -> str:
    return f"hue-{zlib.crc32(entity_type.encode()) % _HUES}"


TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.globals["url"] = url
TEMPLATES.filters |= {
    "clipped": clipped,
    "counted": counted,
    "day": _day,
    "hue": _hue,
    "shown": shown,
    "thousands": "{:,}".format,
    "time": _time,
    "type_of": lambda entity_id: entity_id.rpartition("_")[0],
}
TEMPLATES.tests |= {
    "list": lambda value: isinstance(value, list),
    "reference": lambda value: isinstance(value, Reference),
    "timestamp": lambda value: isinstance(value, datetime),
}
