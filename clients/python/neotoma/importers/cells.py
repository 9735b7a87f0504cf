"""One column's cells to values, by its field's settings and the conventions that the file shows."""

from typing import Any

from neotoma import conversion
from neotoma.errors import excerpt
from neotoma.importers import spellings
from neotoma.importers.options import ImportOptions
from neotoma.importers.spellings import Readings
from neotoma.schemas import Settings


class CellReader:
    """A cell with two readings is settled by an option, or else by the column's other cells.

    If those show no convention, the other columns do: they all add to `seen_in_file`.
    """

    def __init__(self, settings: Settings, options: ImportOptions, seen_in_file: set[str]) -> None:
        self._settings = settings
        self._options = options
        self._is_list = conversion.type_of(settings) == "list"
        self._scalar = conversion.element_settings(settings) if self._is_list else settings
        self._type = conversion.type_of(self._scalar)
        self._is_numeric = self._type in conversion.NUMERIC_TYPES
        self._chosen = options.decimal_mark if self._is_numeric else options.date_order
        self._seen_in_column: set[str] = set()
        self._seen_in_file = seen_in_file

    @property
    def needs_survey(self) -> bool:
        return (self._is_numeric or self._type in conversion.TIME_TYPES) and not self._chosen

    def survey(self, cell: str) -> None:
        for text in self._elements(cell):
            if len(readings := self._readings(text)) == 1:
                self._seen_in_column.update(readings)
                self._seen_in_file.update(readings)

    def read(self, cell: str) -> Any:
        """Raises ValueError with a sentence for the user."""
        if not self._is_list:
            return self._read_scalar(cell) if self._type else cell
        if cell.startswith("["):
            return conversion.from_json(cell, self._settings)
        return [self._read_scalar(text) for text in self._elements(cell)]

    def _elements(self, cell: str) -> list[str]:
        separator = self._options.list_separator if self._is_list else None
        return list(filter(None, map(str.strip, cell.split(separator) if separator else [cell])))

    def _read_scalar(self, text: str) -> Any:
        if self._is_numeric:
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
        seen = self._seen_in_column or self._seen_in_file.intersection(readings)
        if len(seen) == 1:
            return readings[next(iter(seen))]
        choices = " or ".join(f"{plain} ({option} {name})" for name, plain in readings.items())
        raise ValueError(f"{excerpt(text)} may be {choices}. Say which.")
