"""The syntax of a condition: `status in (open, sent) and not meta.kind = "draft"`.

Names and values need no quotes, so where one ends depends on what follows it, and on which fields
are declared. The scanner decides that, and Lark builds the tree from its tokens. A value runs on to
the end of the text, to a bracket that closes a group, or to an `and` or `or` that is followed by
another comparison. So `title=salt and pepper` is one value.
"""

import re
from collections.abc import Collection, Iterator
from functools import cache
from typing import Any, NamedTuple

from lark import Lark, Token, Transformer, UnexpectedInput, v_args
from lark.lexer import Lexer

from neotoma._protocol.errors import excerpt
from neotoma._protocol.limits import MAX_COMPARISONS, MAX_NAME_BYTES

MAX_CHARACTERS = 100_000
MAX_DEPTH = 8

_GRAMMAR = """
    ?start: any
    ?any: all (_OR all)*
    ?all: term (_AND term)*
    ?term: comparison | _NOT term -> none | _OPEN any _CLOSE
    comparison: NAME (TEST | OPERATOR VALUE)
    %declare _OR _AND _NOT _OPEN _CLOSE NAME TEST OPERATOR VALUE
"""

_QUOTED = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
# Field names in title case, such as "Not Started" and "Logged In", hold no keywords.
_JOINS = r"(?:(?<!\s)\s++|(?<=[)\"']))(?:(?P<and>and|AND|&&)|or|OR|\|\|)(?=[\s(])"
_JOINER = re.compile(_JOINS)
_NOT = re.compile(r"(?:not|NOT)(?=[\s(])")
_SPACE = re.compile(r"\s*+")
# A colon before the operator makes the value JSON.
_OPERATOR = re.compile(
    r"(?<!\s)(?:(?P<spaced>\s*+)(?P<symbol>:?(?:==|!=|<>|<=|>=|=|<|>))"
    r"|\s++(?P<word>(?:not )?:?(?:in|contains)(?=[\s(\[])|(?:NOT )?IN(?=\s*+\())"
    r"|\s++(?P<test>exists|missing|(?i:is (?:not )?null))"
    r"(?=\s*+(?:$|\)|(?:and|AND|&&|or|OR|\|\|)[\s(])))"
)
_KEY = rf"""{_QUOTED}|[^\s."'=<>!:()]++"""
_PATH = re.compile(rf"(?:{_KEY})(?:\.(?:{_KEY}))*+", re.DOTALL)
_WHOLE_QUOTE = re.compile(rf"\s*+{_QUOTED}", re.DOTALL)
_ENDING = rf"(?P<close>\))|(?P<joiner>{_JOINS})"
_IN_TEXT = re.compile(rf"\([^()]*+\)|{_ENDING}")
_QUOTE_WITHIN = rf"""(?<![\w\\])(?:{_QUOTED})"""
_IN_JSON_OR_LIST = re.compile(
    rf"""{_QUOTE_WITHIN}|\((?:{_QUOTE_WITHIN}|[^()])*+\)|{_ENDING}""", re.DOTALL
)
_ITEM = re.compile(rf"(?:^|,)(\s*+{_QUOTED}\s*+(?=,|\Z)|[^,]*+)", re.DOTALL)
_ESCAPE = re.compile(r"""\\(["'\\])""")
_SYNONYMS = {"==": "=", "<>": "!=", "is null": "missing", "is not null": "exists"}


class Name(NamedTuple):
    # A field and keys within it. Without quotes, a dot may also be part of one field's name.
    path: tuple[str, ...]
    is_quoted: bool


class Comparison(NamedTuple):
    name: Name
    # As the client spells it, perhaps after "not ".
    operator: str
    is_json: bool = False
    # As it was typed, quotes and all.
    text: str = ""


class Group(NamedTuple):
    # "all", "any" or "none".
    kind: str
    parts: tuple["Comparison | Group", ...]


class TooLarge(ValueError):
    pass


def parse(text: str, declared: Collection[str]) -> Comparison | Group:
    if len(text) > MAX_CHARACTERS:
        raise TooLarge(f"A condition may have at most {MAX_CHARACTERS:,} characters.")
    tokens = list(_Scanner(text, declared).tokens())
    try:
        tree: Any = _parser().parse(tokens)
    except UnexpectedInput:
        raise ValueError(f"{excerpt(text)} has a bracket that is not closed.") from None
    return tree  # type: ignore[no-any-return]


def unquoted(text: str) -> str | None:
    """None unless the whole text is in quotes."""
    text = text.strip()
    return _ESCAPE.sub(r"\1", text[1:-1]) if _WHOLE_QUOTE.fullmatch(text) else None


def items_of(text: str) -> list[str]:
    """Of `a, b`, `(a, "b, c")` or `['a', 'b']`."""
    text = text.strip()
    is_bracketed = text[:1] + text[-1:] in ("()", "[]")
    if is_bracketed and not (text := text[1:-1].strip()):
        return []
    items = _ITEM.findall(" " + text)
    return [item.strip() if (inner := unquoted(item)) is None else inner for item in items]


def has_joiner(text: str) -> bool:
    return bool(_JOINER.search(text))


class _Scanned(Lexer):
    def __init__(self, _: object) -> None:
        pass

    def lex(self, tokens: Any) -> Iterator[Token]:  # type: ignore[override]
        yield from tokens


class _Tree(Transformer[Token, Comparison | Group]):
    @v_args(inline=True)
    def comparison(self, name: Token, operator: Token, value: Token | None = None) -> Comparison:
        spelled = operator.value.replace(":", "").lower()
        text = "" if value is None else value.value
        return Comparison(name.value, _SYNONYMS.get(spelled, spelled), ":" in operator, text)

    def any(self, parts: list[Comparison | Group]) -> Group:
        return Group("any", tuple(parts))

    def all(self, parts: list[Comparison | Group]) -> Group:
        return Group("all", tuple(parts))

    def none(self, parts: list[Comparison | Group]) -> Group:
        return Group("none", tuple(parts))


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer=_Scanned, transformer=_Tree())


class _Scanner:
    def __init__(self, text: str, declared: Collection[str]) -> None:
        self._text = text
        # A field's own name may hold an operator, as "signed in at" does.
        self._declared = sorted((name for name in declared if name in text), key=len, reverse=True)

    def tokens(self) -> Iterator[Token]:
        text, at = self._text, 0
        # The depth within each open bracket.
        depths = [0]
        for count in range(MAX_COMPARISONS):
            openers, at = self._openers(at)
            depth = depths[-1]
            for opener in openers:
                if (depth := depth + 1) > MAX_DEPTH:
                    raise TooLarge(f"Brackets and `not` may nest at most {MAX_DEPTH} deep.")
                depths += [depth] * (opener == "_OPEN")
                yield Token(opener, "")
            if not (head := self._head(at, is_first=not count)):
                raise self._not_a_condition(at)
            name, operator = head
            yield Token("NAME", name)
            at = operator.end()
            if operator["test"]:
                yield Token("TEST", operator["test"].lower())
            else:
                yield Token("OPERATOR", operator["symbol"] or operator["word"])
                start = at if operator["spaced"] == "" else self._after_spaces(at)
                at = self._end_of_value(start, operator, is_in_group=len(depths) > 1)
                yield Token("VALUE", text[start:at].rstrip() if at < len(text) else text[start:])
            while len(depths) > 1 and text.startswith(")", self._after_spaces(at)):
                at = self._after_spaces(at) + 1
                depths.pop()
                yield Token("_CLOSE", ")")
            if self._after_spaces(at) == len(text):
                return
            if not (joiner := _JOINER.match(text, at)):
                raise ValueError(f"Expected `and` or `or` before {excerpt(text[at:].strip())}.")
            yield Token("_AND" if joiner["and"] else "_OR", joiner[0])
            at = joiner.end()
        raise TooLarge(f"A condition may have at most {MAX_COMPARISONS} comparisons.")

    def _not_a_condition(self, at: int) -> ValueError:
        examples = "'total>=20', 'tags contains vip', 'status in (open, paid)' or 'due missing'"
        return ValueError(f"{excerpt(self._text[at:])} is not a condition such as {examples}.")

    def _after_spaces(self, at: int) -> int:
        found = _SPACE.match(self._text, at)
        return found.end() if found else at

    def _openers(self, at: int) -> tuple[list[str], int]:
        """The brackets and `not`s before a comparison, up to one too many, and where it starts."""
        text, found = self._text, list[str]()
        while len(found) <= MAX_DEPTH and not self._declared_head(at):
            if (after := self._after_spaces(at)) > at:
                at = after
            elif text.startswith("(", at):
                found.append("_OPEN")
                at += 1
            elif (word := _NOT.match(text, at)) and not _OPERATOR.match(text, word.end()):
                found.append("_NOT")
                at = word.end()
            else:
                break
        return found, at

    def _declared_head(self, at: int) -> tuple[Name, re.Match[str]] | None:
        for name in self._declared:
            if self._text.startswith(name, at) and (
                operator := _OPERATOR.match(self._text, at + len(name))
            ):
                return Name((name,), is_quoted=True), operator
        return None

    def _head(self, at: int, is_first: bool) -> tuple[Name, re.Match[str]] | None:
        """A comparison's name and operator. After `and` or `or`, prose must not pass for one."""
        text, reach = self._text, at + 2 * MAX_NAME_BYTES
        if head := self._declared_head(at):
            return head
        path = _PATH.match(text, at, reach)
        if path and {'"', "'"} & set(path[0]) and (operator := _OPERATOR.match(text, path.end())):
            keys = re.findall(_KEY, path[0], re.DOTALL)
            return Name(tuple(unquoted(key) or key for key in keys), is_quoted=True), operator
        if not is_first and (joiner := _JOINER.search(text, at, reach)):
            reach = joiner.start()
        near = _OPERATOR.search(text, at + 1, reach)
        if not (operator := near and _OPERATOR.match(text, near.start())):
            return None
        name = text[at : operator.start()]
        if not is_first and not operator["symbol"]:
            following = text[operator.end() : reach]
            is_a_list = following.lstrip().startswith(("(", "[")) or "," in following
            if len(name.split()) > 1 or (operator["word"] in ("in", "not in") and not is_a_list):
                return None
        keys = name.split(".")
        return Name(tuple(keys) if all(keys) else (name,), is_quoted=False), operator

    def _end_of_value(self, start: int, operator: re.Match[str], is_in_group: bool) -> int:
        text = self._text
        spelled = operator["symbol"] or operator["word"]
        marks = _IN_JSON_OR_LIST if ":" in spelled or spelled.lower().endswith("in") else _IN_TEXT
        quote = _WHOLE_QUOTE.match(text, start)
        for mark in marks.finditer(text, quote.end() if quote else start):
            if mark["close"] and is_in_group:
                return mark.start()
            if mark["joiner"]:
                openers, at = self._openers(mark.end())
                if len(openers) > MAX_DEPTH or self._head(at, is_first=False):
                    return mark.start()
        return len(text)
