"""Protobuf enum values as plain words: FIELD_TYPE_TEXT is "text"."""

from typing import Any

from google.protobuf.descriptor import EnumDescriptor

from neotoma.errors import invalid


class Words(dict[int, str]):
    """An enum's words, by number."""

    def __init__(self, enum: EnumDescriptor, *, upper_case: bool = False) -> None:
        prefix = enum.values_by_number[0].name.removesuffix("UNSPECIFIED")
        words = {value.number: value.name.removeprefix(prefix) for value in enum.values}
        super().__init__({n: word if upper_case else word.lower() for n, word in words.items()})

    def __missing__(self, number: int) -> str:
        # A newer server may know values that this client does not.
        return f"unknown_{number}"

    def number(self, word: object, field: str) -> Any:
        known = {name: number for number, name in self.items() if number}
        if not isinstance(word, str) or word not in known:
            raise invalid(field, f"{word!r} is not one of {', '.join(known)}.")
        return known[word]
