"""Small seeded changes to sound input: to its bytes, its text or the fields of a message."""

import math

from google.protobuf.descriptor import FieldDescriptor

_BYTES = [b"\0", b"\xff", b"\x80" * 11, b"\xff\xff\xff\xff\x07", b"\xf8\x07\x01", b"\x0b" * 200]
_TEXTS = [
    *("", " ", "\0", "\n", "-", ".", "_", "%", "\\", "'", '"', "{0}", "[", "(a+)+$", "a{99999}"),
    *("ß", "İ", "ﬃ", "٣", "²", "\u202e", "\uffff", "\U0010ffff", "é" * 3000, "9" * 5000),
    *("0", "-0", "1e999999999", "1e-999999999", "NaN", "Infinity", "0.10", "1_0"),
    *("0000-00-00", "0001-01-01", "9999-12-31", "2023-02-29", "9999-12-31T23:59:59-23:59"),
    *("contact", "message", "firm_" + "0" * 32, "0" * 40, "0" * 64, "*"),
]
# With the first and last seconds of the years 1 to 9999, and the last nanosecond of a second.
_EDGES = [0, 1, 2, 1000, 2**16, 2**31, 2**32, 2**53, 2**63, 62135596800, 253402300799, 999999999]
_INTEGERS = sorted({sign * e + step for e in _EDGES for sign in (1, -1) for step in (-1, 0, 1)})
_DOUBLES = [0.0, -0.0, 0.1, 5e-324, 1.7976931348623157e308, 2.0**63, math.inf, math.nan]
_RANGES = {
    FieldDescriptor.CPPTYPE_INT32: range(-(2**31), 2**31),
    FieldDescriptor.CPPTYPE_UINT32: range(2**32),
    FieldDescriptor.CPPTYPE_INT64: range(-(2**63), 2**63),
    FieldDescriptor.CPPTYPE_UINT64: range(2**64),
}


class Mutator:
    def __init__(self, random):
        self._random = random

    def of_bytes(self, content):
        if content and self._random.random() < 0.5:
            changed = bytearray(content)
            changed[self._random.randrange(len(content))] ^= 1 << self._random.randrange(8)
            return bytes(changed)
        return self._spliced(content, self._random.choice([*_BYTES, self._random.randbytes(4)]))

    def of_text(self, text):
        odd = self._random.choice(_TEXTS)
        return odd if self._random.random() < 0.4 else self._spliced(text, odd)

    def of_ascii(self, text):
        """For metadata, in which gRPC carries nothing else."""
        changed = self.of_bytes(text.encode())
        return "".join(chr(byte if 32 <= byte < 127 else 32 + byte % 95) for byte in changed)

    def of_json(self, members, names):
        name = self._random.choice([*members, *names])
        if self._random.random() < 0.1:
            return {other: value for other, value in members.items() if other != name}
        old = members.get(name)
        numbers = [self._random.choice(_INTEGERS), self._random.choice(_DOUBLES), 10**400]
        values = [None, True, [], {}, [old], {name: old}, str(old), self.of_text(str(old))]
        return members | {name: self._random.choice(values + numbers)}

    def of_message(self, message):
        """A copy, with a few fields changed at any depth."""
        copy = type(message).FromString(message.SerializeToString())
        for _ in range(self._random.choice([1, 1, 1, 2, 3])):
            self._change(self._random.choice(list(_messages_in(copy))))
        return copy

    def encoded(self, message):
        """Mostly a message that still decodes, since that gets further."""
        if self._random.random() < 0.2:
            return self.of_bytes(message.SerializeToString(deterministic=True))
        return self.of_message(message).SerializeToString(deterministic=True)

    def _spliced(self, whole, odd):
        start = self._random.randint(0, len(whole))
        end = self._random.choice([start, start + 1, self._random.randint(start, len(whole))])
        middle = self._random.choice([odd, odd, whole[:0], whole[start:end] * 2])
        return whole[:start] + middle + (whole[end:] if self._random.random() < 0.9 else whole[:0])

    def _change(self, message):
        present = [field for field, _ in message.ListFields()]
        fields = present if present and self._random.random() < 0.5 else message.DESCRIPTOR.fields
        if not fields:
            return
        field = self._random.choice(list(fields))
        held = getattr(message, field.name)
        if field in present and self._random.random() < 0.15:
            message.ClearField(field.name)
        elif _is_map(field):
            self._change_map(held)
        elif field.is_repeated:
            self._change_list(field, held)
        elif field.message_type:
            held.SetInParent()
            self._change(held)
        else:
            setattr(message, field.name, self._scalar(field, held))

    def _change_map(self, entries):
        name = self._random.choice(sorted(entries) or ["name"])
        entries[self.of_text(name)].MergeFromString(entries[name].SerializeToString())

    def _change_list(self, field, items):
        index = self._random.randrange(len(items)) if items else None
        if items and self._random.random() < 0.3:
            del items[index]
        elif items and self._random.random() < 0.5:
            items.extend([items[index]] * self._random.choice([1, 1, 70]))
        elif field.message_type:
            self._change(items.add())
        else:
            blank = b"" if field.type == field.TYPE_BYTES else ""
            items.append(self._scalar(field, items.pop(index) if items else blank))

    def _scalar(self, field, old):
        if field.type == field.TYPE_BYTES:
            return self.of_bytes(old)
        if field.type == field.TYPE_STRING:
            return self.of_text(old)
        if field.type == field.TYPE_BOOL:
            return not old
        if field.enum_type:
            return self._random.choice([-1, 99, *(each.number for each in field.enum_type.values)])
        if fitting := _RANGES.get(field.cpp_type):
            return self._random.choice([number for number in _INTEGERS if number in fitting])
        return self._random.choice(_DOUBLES)


def _is_map(field):
    return field.message_type and field.message_type.GetOptions().map_entry


def _messages_in(message):
    yield message
    for field, held in message.ListFields():
        if _is_map(field):
            children = [held[name] for name in sorted(held)]
        else:
            children = [] if not field.message_type else held if field.is_repeated else [held]
        for child in children[:8]:  # Or a large map would draw every change.
            yield from _messages_in(child)
