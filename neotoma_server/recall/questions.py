"""The answer to words, or to entities that are asked for by ID.

Search ranks what has any of the words, which is too much to tell. So its hits are sorted out:

- A *subject* was asked for, or the words name it. It is told in full, with its neighbours. If
  nothing is named, the best hit is the subject.
- Another *match* is told briefly, if it scores near the best.
- A *passage* is a hit in running text, such as a document or a conversation.

For a prompt, which mostly has nothing to do with what is stored, a hit that is not named must
share several of its words.
"""

import re
from collections.abc import Iterator, Sequence

from neotoma.v1 import recall_service_pb2 as pb
from neotoma.v1.search_service_pb2 import SearchHit, SearchRequest
from neotoma_server.core.names import type_of
from neotoma_server.recall import changes, doubts
from neotoma_server.recall.neighbours import Neighbourhood
from neotoma_server.recall.pages import Entry, Section
from neotoma_server.recall.wording import Wording, is_running_text, quoted, short_id, title_of
from neotoma_server.search.queries import Search
from neotoma_server.search.text import Analyzer
from neotoma_server.store import entities
from neotoma_server.store.entities import StoredEntity

_MOST_HITS = 30
_MOST_FURTHER_HITS = 8
_MOST_SUBJECTS = 4
_MOST_WITH_EARLIER_VALUES = 16
_LOWEST_SHARE_OF_BEST = 0.3
_ENOUGH_SHARED_WORDS = 3
# These are often called by part of their name: a person by any word, a company by its first.
_PERSON, _COMPANY = "contact", "company"
_PASSAGE_TOKENS = 130
_TITLE_CHARACTERS = 200
_LONGEST_WORD = 30
# These ask, and say nothing of what about. Search passes over such words as "what" by itself.
_ASKING = re.compile(
    r"\b(?:(?:any|every)thing|know|please|recall|remember|(?:give|remind|show|tell) me)\b", re.I
)

# For comparing words with words, where any one way of stemming will do.
_english = Analyzer()


class Question:
    def __init__(self, wording: Wording, search: Search | None, request: pb.RecallRequest) -> None:
        self._wording = wording
        self._view = view = wording.view
        self._is_strict = request.only_relevant
        self._caveats: list[str] = []
        asked = wording.load([view.survivor(each).entity_id for each in request.about])
        text = _ASKING.sub(" ", request.text)
        if not any(map(str.isalnum, text)):
            text = request.text.strip()
        self._terms, self._words = set(_english.query_terms(text)), _english.terms_of(text)
        text = text or " ".join(title_of(each)[1][:_TITLE_CHARACTERS] for each in asked)
        hits = self._hits(search, text) if search and text.strip() else []
        found = {each.entity_id: each for each in wording.live(hit.entity_id for hit in hits)}
        hits = [hit for hit in hits if hit.entity_id in found]
        texts = {hit.entity_id for hit in hits if is_running_text(view, hit.entity_type)}
        named = self._named([each for each in found.values() if each.entity_id not in texts])
        fitting = self._fitting(hits, [*asked, *named])
        if len(hits) >= _MOST_HITS and hits[_MOST_HITS - 1] in fitting:
            self._caveats.append(
                f"Only the best {_MOST_HITS} hits were looked at; search has more."
            )

        # The same words, said again, add nothing.
        by_words: dict[str, SearchHit] = {}
        for hit in fitting:
            if hit.entity_id in texts:
                by_words.setdefault(hit.snippet, hit)
        self._passages = list(by_words.values())
        matches = [found[hit.entity_id] for hit in fitting if hit.entity_id not in texts]
        best = [] if asked or fitting[:1] == self._passages[:1] else matches[:1]
        self._subjects = _distinct([*asked, *(named[:_MOST_SUBJECTS] or best)])
        self._matches = _distinct([*self._subjects, *named, *matches])[len(self._subjects) :]
        self._fields = {hit.entity_id: [hit.field] for hit in hits}

    def sections(self, since: tuple[int, str] | None) -> list[Section]:
        """`since` is a position, and how to say it."""
        wording, subjects = self._wording, self._subjects
        around = Neighbourhood(wording, subjects)
        linked = {each.stored.entity_id for each in around.found if len(each.place) == 2}
        # A match is told as one if it is two links away, where there may be no room for it.
        matches = [each for each in self._matches if each.entity_id not in linked]
        around.leave_out({each.entity_id for each in matches})
        nearby = [*matches, *(each.stored for each in around.found)]
        if since is None:
            heading = "Earlier values"
            changed = changes.earlier_values(wording, subjects, nearby[:_MOST_WITH_EARLIER_VALUES])
        else:
            heading = f"Changed {since[1]}"
            changed = changes.differences_of(wording, [*subjects, *nearby], since[0])
        unread = [
            "Some have more links than were looked at; related lists them."
        ] * around.is_partial
        return [
            Section(
                "Best matches",
                self._told(subjects, wording.long_tokens),
                "get them",
                len(subjects),
                50,
            ),
            Section(
                "Linked", around.entries(), "recall about one of them", len(around.found), 6, unread
            ),
            Section(
                "Other matches",
                self._told(matches, wording.short_tokens),
                "search",
                len(matches),
                2,
                self._caveats,
            ),
            Section(
                "Passages", map(self._passage, self._passages), "search", len(self._passages), 3
            ),
            doubts.stale_values(wording, [*subjects, *nearby], _MOST_HITS),
            Section(heading, changed, "see each one's history", share=6 if since else 2),
        ]

    def _hits(self, search: Search, text: str) -> list[SearchHit]:
        view = self._view
        hits = list(search.of(view, SearchRequest(text=text, limit=_MOST_HITS)).hits)
        if search.is_behind:
            self._caveats.append("The search index is behind, so the latest writes may be missing.")
        if len(hits) < _MOST_HITS:
            return hits
        # All that mention a company may outrank it, and a long conversation may outrank all else.
        crowded_out = [[_COMPANY, "project"], [_PERSON]]
        for hit in hits:
            if hit.entity_type in (_COMPANY, _PERSON) and self._is_all_in(hit.title):
                crowded_out = []
        if 2 * sum(is_running_text(view, hit.entity_type) for hit in hits) > len(hits):
            types = view.readable_among([]) or entities.entity_types(view.connection, view.space)
            crowded_out.append([name for name in types if not is_running_text(view, name)][:100])
        for types in filter(None, crowded_out):
            request = SearchRequest(text=text, entity_types=types, limit=_MOST_FURTHER_HITS)
            known = {hit.entity_id for hit in hits}
            for hit in search.of(view, request).hits:
                hit.score = 0  # Scores compare only within one search.
                hits += [hit] * (hit.entity_id not in known)
        return hits

    def _is_all_in(self, title: str) -> bool:
        return self._terms <= set(_english.terms_of(title))

    def _named(self, found: Sequence[StoredEntity]) -> list[StoredEntity]:
        """The most fully named first. Words that name one do not also name a less likely one."""
        namings = []
        for stored in found:
            words, is_whole = self._naming(stored)
            if words:
                likelihood = len(words), type_of(stored.entity_id) in (_PERSON, _COMPANY), is_whole
                namings.append((likelihood, words, stored))
        return [
            stored
            for likelihood, words, stored in sorted(namings, key=lambda each: each[0], reverse=True)
            if not any(words <= theirs and likelihood < other for other, theirs, _ in namings)
        ]

    def _naming(self, stored: StoredEntity) -> tuple[set[str], bool]:
        """The words that name the entity, and whether they are its whole name."""
        title, entity_type = title_of(stored)[1], type_of(stored.entity_id)
        for identifier in self._identifiers(stored):
            if len(words := _english.terms_of(identifier)) > 1 and _runs_in(words, self._words):
                return set(words), True
        terms = set(_english.query_terms(title[:_TITLE_CHARACTERS]))
        if terms and terms <= self._terms:
            return terms, True
        is_called = entity_type == _PERSON or _calling_terms(stored) <= self._terms
        return {term for term in terms & self._terms if is_called and len(term) > 1}, False

    def _identifiers(self, stored: StoredEntity) -> Iterator[str]:
        yield from stored.state.keys[:3]
        for rule in self._view.schema_of(stored.entity_id).identity_rules:
            if rule.is_single and (value := stored.state.scalar(rule.fields[0])) is not None:
                yield value.text[:_TITLE_CHARACTERS]

    def _fitting(self, hits: list[SearchHit], named: list[StoredEntity]) -> list[SearchHit]:
        """Given nothing but names, a hit must have one, and not just a word such as "Ltd"."""
        names = [_calling_terms(stored) for stored in named]
        is_only_names = named and self._terms <= {
            t for each in named for t in self._naming(each)[0]
        }

        def fits(hit: SearchHit) -> bool:
            words = set(_english.terms_of(f"{hit.title} {hit.snippet}"))
            if is_only_names:
                return any(name and name <= words for name in names)
            if hit.score and not self._is_strict:
                return hit.score >= _LOWEST_SHARE_OF_BEST * hits[0].score
            shared = len(self._terms & words)
            is_most = shared > 1 and 2 * shared >= len(self._terms)
            return is_most or shared >= max(_ENOUGH_SHARED_WORDS, len(self._terms) // 8)

        return list(filter(fits, hits))

    def _told(self, found: Sequence[StoredEntity], max_tokens: int) -> Iterator[Entry]:
        wording = self._wording
        wording.load_mentioned(found)
        # Several subjects share the room of two.
        max_tokens = max(
            min(max_tokens, 2 * max_tokens // max(len(found), 1)), wording.short_tokens
        )
        for stored in found:
            first = self._fields.get(stored.entity_id, ())
            yield Entry(stored.entity_id, wording.entity(stored, max_tokens, first=first))

    def _passage(self, hit: SearchHit) -> Entry:
        """Its text from a little before the words that matched, and who spoke when."""
        wording, (stored,) = self._wording, self._wording.load([hit.entity_id])
        schema, fields = self._view.schema_of(hit.entity_id), stored.state.fields
        name = schema.message.sequence.text_field
        if (value := stored.state.scalar(name)) is None:
            return Entry(hit.entity_id, wording.entity(stored, wording.short_tokens))
        about = [schema.message.sequence.speaker_field, *sorted(schema.dated)[:1]]
        words = [wording.field(fields[each], 40) for each in about if each in fields]
        text, stamp = " ".join(value.text.split()), fields[name].winner.stamp
        characters = 4 * min(wording.long_tokens, max(_PASSAGE_TOKENS, wording.short_tokens))
        lead = text.find(hit.snippet.strip("\u2026")) - characters // 5
        start = max(min(lead, len(text) - characters), 0)
        if start:  # At a word, in a script that has spaces.
            start = text.find(" ", start, start + _LONGEST_WORD) + 1 or start
        quotation = "..." * (start > 0) + wording.mark(stamp) + quoted(text[start:], characters)
        label = " ".join(
            [wording.label(stored) if title_of(stored)[0] else short_id(hit.entity_id), *words]
        )
        return Entry(hit.entity_id, f"{label}: {quotation} {wording.said(stamp)}")


def _calling_terms(stored: StoredEntity) -> set[str]:
    """As much of its name as a mention needs."""
    title = title_of(stored)[1][:_TITLE_CHARACTERS]
    terms = set(_english.query_terms(title))
    if type_of(stored.entity_id) in (_PERSON, _COMPANY):
        return set([term for term in _english.terms_of(title) if term in terms][:1])
    return terms


def _runs_in(words: list[str], text: list[str]) -> bool:
    return any(text[start : start + len(words)] == words for start in range(len(text)))


def _distinct(found: Sequence[StoredEntity]) -> list[StoredEntity]:
    return list({stored.entity_id: stored for stored in found}.values())
