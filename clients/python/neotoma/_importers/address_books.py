"""Contacts as address books export them: the usual headings of their tables, and vCard."""

import io
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from neotoma._importers.calendars import content_lines
from neotoma._importers.files import Text, bad_file
from neotoma._importers.tables import Records, Table, loose_name, table_of_records

# Of Google, Outlook, Thunderbird, LinkedIn and the like, as `loose_name` has them. Best first.
_HEADINGS = {
    "email": "email1value emailaddress primaryemail email1 workemail homeemail personalemail "
    "email2value email2address secondaryemail",
    "name": "fullname displayname contactname",
    "phone": "phone1value phonenumber primaryphone mobilephone mobilenumber mobile cellphone "
    "telephone businessphone workphone homephone",
    "employer": "organizationname organization1name company companyname organization organisation",
    "title": "jobtitle organizationtitle organization1title position",
    "address": "address1formatted",
    "city": "address1city homecity businesscity workcity",
    "country": "address1country homecountry homecountry/region businesscountry/region",
    "notes": "note",
}
_NAME_PARTS = ("firstname givenname", "middlename additionalname", "lastname familyname surname")

_FIELDS_BY_PROPERTY = {"uid": "external_id", "fn": "name", "note": "notes", "bday": "birthday"}
# About the file rather than the person, and different in each export.
_BOOKKEEPING = ("version", "prodid", "rev")
_MEDIA = ("photo", "logo", "sound", "key")


class UsualHeadings:
    """Fills a contact's fields from the columns that mean them. Those are stored as well."""

    def __init__(self, columns: Collection[str], text_fields: Collection[str]) -> None:
        by_heading = {loose_name(column): column for column in columns}

        def among(headings: str) -> list[str]:
            return [by_heading[heading] for heading in headings.split() if heading in by_heading]

        unfilled = [name for name in _HEADINGS if name in text_fields and name not in columns]
        self._columns = {name: among(_HEADINGS[name]) for name in unfilled}
        self._name_parts = list(map(among, _NAME_PARTS)) if "name" in unfilled else []

    @property
    def sources(self) -> dict[str, list[str]]:
        """By field, the columns that may fill it."""
        parts = {"name": [column for part in self._name_parts for column in part]}
        found = {name: own + parts.get(name, []) for name, own in self._columns.items()}
        return {name: columns for name, columns in found.items() if columns}

    def fill(self, texts: Mapping[str, str]) -> dict[str, str]:
        def first(columns: list[str], holding: str = "") -> str:
            # Google joins several values of one kind in a cell.
            values = (texts.get(column, "").partition(" ::: ")[0] for column in columns)
            return next((value for value in values if value and holding in value), "")

        filled = {
            name: first(columns, "@" if name == "email" else "")
            for name, columns in self._columns.items()
        }
        if self._name_parts and not filled["name"]:
            filled["name"] = " ".join(filter(None, map(first, self._name_parts)))
        return {name: value for name, value in filled.items() if value}


def read_vcards(text: Text) -> Table:
    left_out: set[str] = set()
    records = [(number, _contact(card, left_out)) for number, card in _cards(text)]
    notes = list(text.notes)
    if left_out:
        notes.append(f"Stored no field for {', '.join(sorted(left_out))}.")
    return table_of_records(text.file.name, lambda: iter(records), "card", notes, "contact")


def _cards(text: Text) -> Records:
    import vobject  # Slow to load.

    cards, number = vobject.readComponents(io.StringIO(content_lines(text)), allowQP=True), 1
    try:
        for card in cards:
            if card.name != "VCARD":
                raise ValueError("it holds something that is no card")
            yield number, card
            number += 1
    except (vobject.base.VObjectError, ValueError, LookupError) as error:
        raise bad_file(f"The vCard file is damaged at card {number}: {error}") from None


def _contact(card: Any, left_out: set[str]) -> dict[str, Any]:
    values: dict[str, list[str]] = {}
    for line in sorted(card.getChildren(), key=_preference):
        name = line.name.lower()
        if name in _MEDIA or not hasattr(line, "value") or isinstance(line.value, bytes):
            left_out.add(line.name)
        elif name not in _BOOKKEEPING:
            for field, value in _fields(name, line):
                if value.strip():
                    values.setdefault(field, []).append(value.strip())
    parts = [values[part][0] for part in ("first_name", "last_name") if part in values]
    if "name" not in values and (fallback := parts or values.get("employer", [])[:1]):
        values["name"] = [" ".join(fallback)]
    contact: dict[str, Any] = {}
    for field, found in values.items():
        distinct = list(dict.fromkeys(found))
        contact[field] = distinct if field == "tags" else distinct[0]
        if len(distinct) > 1 and field != "tags":
            contact[f"other_{field}"] = distinct[1:]
    return contact


def _fields(name: str, line: Any) -> Iterator[tuple[str, str]]:
    value = line.value
    match name:
        case "n":
            parts = (value.prefix, value.given, value.additional, value.family, value.suffix)
            fields = ("name_prefix", "first_name", "middle_name", "last_name", "name_suffix")
            yield from zip(fields, map(_joined, parts), strict=True)
        case "adr":
            street = (value.box, value.extended, value.street)
            town = (value.city, value.region, value.code, value.country)
            yield "address", _joined(list(map(_joined, (*street, *town))))
            yield from (("city", _joined(value.city)), ("country", _joined(value.country)))
        case "org":
            yield from (("employer", _joined(value[0])), ("department", _joined(value[1:])))
        case "categories":
            yield from (("tags", tag) for tag in value)
        case "tel" | "email":
            yield "phone" if name == "tel" else name, re.sub("^(tel|mailto):", "", value)
        case "url":
            yield name, value.replace(r"\:", ":")  # As Google and Apple write it.
        case "bday" if year := line.params.get("X-APPLE-OMIT-YEAR"):
            yield "birthday", re.sub(f"^{re.escape(year[0])}-?", "--", value)
        case "bday" if "text" in line.params.get("VALUE", ()):
            yield "birthday_original", value
        case _:
            yield _FIELDS_BY_PROPERTY.get(name, name.replace("-", "_")), _joined(value)


def _joined(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(filter(None, map(_joined, value)))
    return str(value).strip()


def _preference(line: Any) -> str:
    """Each version of vCard marks the preferred value in its own way."""
    params = getattr(line, "params", {})
    kinds = ",".join([*params.get("TYPE", ()), *getattr(line, "singletonparams", ())])
    rank: str = params.get("PREF", ["1" if "pref" in kinds.lower().split(",") else "999"])[0]
    return rank.zfill(3)
