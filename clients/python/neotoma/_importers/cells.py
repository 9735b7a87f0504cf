"""One column's cells to values, by its field's settings and the conventions that the file shows."""

from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from typing import Any

from neotoma import conversion
from neotoma._importers import spellings
from neotoma._importers.options import ImportOptions
from neotoma._importers.spellings import Readings
from neotoma._importers.table import Parsed, Unreadable
from neotoma.errors import excerpt
from neotoma.schemas import Settings
from neotoma.values import INT64_RANGE

_REMEMBERED_CELLS = 2048


class CellReader:
    """A cell with two readings is settled by an option, or else by the column's other cells.

    If those show no convention, the other columns do: they all add to `seen_in_file`, once
    `survey_file` has shown each its cells.
    """

    def __init__(
        self,
        settings: Settings,
        options: ImportOptions,
        seen_in_file: set[str],
        survey_file: Callable[[], None],
    ) -> None:
        self._settings = settings
        self._options = options
        self._is_list = conversion.type_of(settings) == "list"
        self._scalar = conversion.element_settings(settings) if self._is_list else settings
        self._type = conversion.type_of(self._scalar)
        self._is_numeric = self._type in conversion.NUMERIC_TYPES
        self._chosen = options.decimal_mark if self._is_numeric else options.date_order
        self._seen_in_column: set[str] = set()
        self._seen_in_file = seen_in_file
        self._survey_file = survey_file
        self._takes_text = not self._is_list and self._type in ("", "text")
        is_short = self._type in ("boolean", *conversion.NUMERIC_TYPES, *conversion.TIME_TYPES)
        self._read_text = lru_cache(_REMEMBERED_CELLS if is_short else 0)(self._convert)

    @property
    def needs_survey(self) -> bool:
        return (self._is_numeric or self._type in conversion.TIME_TYPES) and not self._chosen

    def survey(self, cell: str) -> None:
        if isinstance(cell, Parsed) and isinstance(cell.value, str):
            cell = cell.value
        if type(cell) is not str or cell.isdigit():  # It is the same under any convention.
            return
        for text in self._elements(cell):
            if len(readings := self._readings(text)) == 1:
                self._seen_in_column.update(readings)
                self._seen_in_file.update(readings)

    def read(self, cell: str) -> Any:
        """Raises ValueError with a sentence for the user."""
        if type(cell) is str:
            return cell if self._takes_text else self._read_cell(cell)
        if isinstance(cell, Unreadable):
            raise ValueError(cell)
        if isinstance(cell, Parsed):
            return self._read_json(cell)
        return self._read_number(cell)

    def _read_cell(self, text: str) -> Any:
        if not self._is_list:
            return self._read_text(text)
        if text.startswith("["):
            return conversion.from_json(text, self._settings)
        return list(map(self._read_text, self._elements(text)))

    def _read_number(self, digits: str) -> Any:
        if self._type in conversion.TIME_TYPES:
            return self._read_cell(str(digits))
        return conversion.from_text(str(digits), self._settings)

    def _read_json(self, cell: Parsed) -> Any:
        """Text is converted as a cell would be, and a scalar becomes text for a field of text."""
        value = cell.value
        if isinstance(value, str):
            if self._takes_text:
                return value
            return self._read_cell(value.strip()) if value.strip() else None
        if isinstance(value, list) and self._is_list:
            elements = [self._read_element(element) for element in value]
            return conversion.conformed(elements, self._settings)
        if value is None or isinstance(value, list | dict) or not (self._type or self._is_list):
            return storable(conversion.conformed(value, self._settings))
        return self._read_number(cell)

    def _read_element(self, value: Any) -> Any:
        if self._type and isinstance(value, str):
            return self._read_text(value)
        if self._type == "text" and len(text := Parsed(value)):
            return str(text)
        return storable(value)

    def _elements(self, cell: str) -> list[str]:
        separator = self._options.list_separator if self._is_list else None
        return list(filter(None, map(str.strip, cell.split(separator) if separator else [cell])))

    def _convert(self, text: str) -> Any:
        if self._is_numeric and not text.isdigit():
            text = self._choose(text, "a number", "--decimal-mark")
        elif self._type in conversion.TIME_TYPES:
            text = self._plain_time(text)
        return conversion.from_text(text, self._scalar)

    def _plain_time(self, text: str) -> str:
        day_text, clock = spellings.split_time(text)
        if not self._readings(text) and spellings.day_readings(day_text, short_years=True):
            advice = "Confirm --date-order to read 69 to 99 as 19xx, and the rest as 20xx."
            raise ValueError(f"{excerpt(text)} has a year of two digits. {advice}")
        day = self._choose(text, "a date", "--date-order")
        if self._type == "date":
            if clock and not spellings.is_midnight(clock):
                raise ValueError(f"{excerpt(text)} has a time of day, but the field holds dates.")
            return day
        if self._type == "date_or_timestamp" and not clock:
            return day
        return spellings.plain_timestamp(day, clock, self._options.timezone)

    def _readings(self, text: str) -> Readings:
        if self._is_numeric:
            return spellings.number_readings(text)
        return spellings.day_readings(spellings.split_time(text)[0], short_years=bool(self._chosen))

    def _choose(self, text: str, noun: str, option: str) -> str:
        readings = self._readings(text)
        if not readings:
            raise ValueError(f"{excerpt(text)} is not {noun}.")
        if self._chosen:
            if self._chosen not in readings:
                raise ValueError(f"{excerpt(text)} is not {noun} under {option} {self._chosen}.")
            return readings[self._chosen]
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        self._survey_file()
        seen = self._seen_in_column or self._seen_in_file.intersection(readings)
        if len(seen) == 1:
            return readings[next(iter(seen))]
        choices = " or ".join(f"{plain} ({option} {name})" for name, plain in readings.items())
        raise ValueError(f"{excerpt(text)} may be {choices}. Say which.")


def storable(value: Any) -> Any:
    """JSON's integers have no bound. A decimal holds the larger ones exactly."""
    if isinstance(value, list):
        return list(map(storable, value))
    if isinstance(value, dict):
        return {key: storable(entry) for key, entry in value.items()}
    return Decimal(value) if isinstance(value, int) and value not in INT64_RANGE else value
