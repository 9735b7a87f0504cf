"""Which of a table's columns is which field, and which name a row's entity and its source."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches

from neotoma import NeotomaError
from neotoma._client.field_settings import Settings
from neotoma._importers.files import bad_file
from neotoma._importers.tables import ImportOptions, Table, loose_name, tidy_name
from neotoma._protocol.errors import excerpt


@dataclass(frozen=True, slots=True)
class Columns:
    # By field. A heading that is repeated has several.
    indexes: dict[str, list[int]]
    # In the order given.
    keys: list[int]
    source: int | None


def columns_of(table: Table, fields: Mapping[str, Settings], options: ImportOptions) -> Columns:
    find = _Finder(table, options)
    keys = [at for name in options.key_columns for at in find(name, "key_columns")[:1]]
    source = next(iter(find(options.source_column, "source_column")), None)
    mapped = {at: field for name, field in options.mapping.items() for at in find(name, "mapping")}
    left_out = {at for name in options.ignored for at in find(name, "ignored")}
    if source is not None and source not in keys and source not in mapped:
        left_out.add(source)
    indexes: dict[str, list[int]] = {}
    for index, field in _field_names(table, fields, options, mapped):
        if index in left_out:
            continue
        same = indexes.setdefault(field, [])
        if same and table.header[same[0]] != table.header[index]:
            raise _named_twice(table, options, field, same[0], index)
        same.append(index)
    return Columns(indexes, list(dict.fromkeys(keys)), source)


def _field_names(
    table: Table, fields: Mapping[str, Settings], options: ImportOptions, mapped: Mapping[int, str]
) -> Iterator[tuple[int, str]]:
    for index, heading in enumerate(table.header):
        if not heading:
            continue
        if index in mapped or options.exact_headers or heading in fields:
            yield index, mapped.get(index, heading)
            continue
        alike = [name for name in fields if loose_name(name) == loose_name(heading)]
        own = heading if table.header_row is None else tidy_name(heading)
        yield index, alike[0] if len(alike) == 1 else own


def _named_twice(
    table: Table, options: ImportOptions, field: str, first: int, second: int
) -> NeotomaError:
    mapping = {**options.mapping, table.header[second]: f"{field}_{second + 1}"}
    if table.header_row is None:
        keys = f"{excerpt(table.header[first])} and {excerpt(table.header[second])}"
        problem = f"The keys {keys} are both {excerpt(field)}. --map or --ignore one."
        return bad_file(problem, mapping=mapping)
    return bad_file(
        f"Row {table.header_row}: columns {first + 1} and {second + 1} are both"
        f" {excerpt(field)}. Rename, --map or --ignore one, or if this row is not the header,"
        " give --header-row.",
        mapping=mapping,
    )


class _Finder:
    """The indexes of the column that an option names."""

    def __init__(self, table: Table, options: ImportOptions) -> None:
        self._table = table
        self._options = options

    def __call__(self, name: str | None, option: str) -> list[int]:
        header = self._table.header
        if name is None or not header:
            return []
        alike = (heading for heading in header if loose_name(heading) == loose_name(name))
        if found := name if name in header else next(alike, ""):
            return [index for index, heading in enumerate(header) if heading == found]
        holder = f"Row {self._table.header_row}" if self._table.header_row else "The file"
        problem = (
            f"{ImportOptions.flag(option)}: there is no column {excerpt(name)}."
            f" {holder} has {excerpt(', '.join(header), 400)}."
        )
        by_name = {loose_name(heading): heading for heading in header if heading}
        nearest = [by_name[each] for each in get_close_matches(loose_name(name), by_name, 1)]
        assumption = f"you meant {excerpt(nearest[0])}" if nearest else ""
        raise bad_file(problem, assumption, **{option: self._respelled(option, name, nearest)})

    def _respelled(self, option: str, name: str, nearest: list[str]) -> object:
        """The option's value with the nearest heading in place of the name, or without either."""
        given = getattr(self._options, option)
        if isinstance(given, str):
            return next(iter(nearest), None)
        pairs = [(old, new) for old in given for new in (nearest if old == name else [old])]
        if isinstance(given, Mapping):
            return {new: given[old] for old, new in pairs}
        return tuple(new for _, new in pairs)
