"""Acts on an entity that an agent writes between each check and its write.

The inspector runs in this process, so that the agent's turn comes at exactly that moment.
"""

import asyncio
from math import inf

import httpx2
import pytest

from neotoma import Key
from neotoma._client.reverts import revert
from neotoma._client.revisions import side_with
from neotoma._client.writes import write
from neotoma._web.gateway import Caller, Gateway
from neotoma._web.inspector.app import SignIn, inspector_app
from tests.web.calling import SPACE, form_of

SITE = "http://127.0.0.1:7412"


class Race:
    def __init__(self, backend, owner, entity_type):
        self._backend, self.owner, self.type = backend, owner, entity_type
        self.other = self.store({"name": "Two"}, "b").entity_id
        self.thing = self.store({"name": "One", "city": "Porto"}).entity_id
        self.claim = self.store({"city": "Faro"}, source="mail").observation_id
        self.attempts = 0

    def store(self, fields, key="a", **options):
        return self.owner.store(self.type, fields, key=key, **options)

    def state(self):
        thing = self.owner.get(self.thing)
        return thing.fields.get("city"), thing.deleted, thing.entity_id == self.thing

    def send(self, path, at_last=lambda: None, *, clashes=inf, key=None, **fields):
        """Posts a page's form. `at_last` comes just before the write that is stored."""

        def meddle(is_guarded):
            self.attempts += 1
            if is_guarded and self.attempts <= clashes:
                self.store({"name": "One"})
            else:
                at_last()

        class Raced(Caller):
            async def ask(self, operation, /, *args, **options):
                if operation is side_with:
                    meddle(options["expected_version"] is not None)
                elif operation is revert:
                    meddle(True)
                elif operation is write and not options.get("dry_run"):
                    meddle(args[0][0].observation.HasField("expected_version"))
                return await super().ask(operation, *args, **options)

        return asyncio.run(self._posted(Raced, key, path, fields))

    async def _posted(self, caller_type, key, path, fields):
        place, links = {"space": SPACE, "data_dir": self._backend.data_dir}, []
        async with Gateway(self._backend.address, key=key, **place) as gateway:
            sign_in = SignIn(SITE, links.append)
            sign_in.offer_link()
            app = httpx2.ASGITransport(
                inspector_app(caller_type(gateway, gateway.session), sign_in)
            )
            async with httpx2.AsyncClient(transport=app, base_url=SITE) as browser:
                await browser.get(links[0])
                action, hidden = form_of(await browser.get(path))
                return await browser.post(action, data=hidden | fields, headers={"Origin": SITE})


@pytest.fixture
def race(backend, owner, entity_type):
    return Race(backend, owner, entity_type)


ON_THE_CITY = [
    ("/entities/{0.thing}/edit?field=city", {"value": "Lisbon"}, "Lisbon"),
    ("/entities/{0.thing}/edit?field=city", {"value": "Lisbon", "pin": "on"}, "Lisbon"),
    ("/conflicts?entity={0.thing}", {"claim": "1"}, "Porto"),
    ("/observations/{0.claim}/retract", {}, "Porto"),
]


def is_taken_back(answer):
    return answer.status_code == 409 and "your change was undone" in answer.text


@pytest.mark.parametrize(("path", "form", "city"), ON_THE_CITY)
def test_writes_to_other_fields_lock_nobody_out(race, path, form, city):
    answer = race.send(path.format(race), lambda: race.store({"visits": 1}), **form)
    assert (answer.status_code, race.state()[0]) == (303, city)
    assert race.attempts > 1


@pytest.mark.parametrize(("path", "form", "_"), ON_THE_CITY)
def test_a_value_that_comes_at_the_last_moment_is_not_overruled_unseen(race, path, form, _):
    assert is_taken_back(
        race.send(path.format(race), lambda: race.store({"city": "Braga"}), **form)
    )
    claims = race.owner.get(race.thing).conflicts["city"]
    assert [claim.value for claim in claims] == ["Braga", "Faro"]


def test_a_key_that_could_not_take_an_edit_back_never_goes_unguarded(race):
    key = Key.generate()
    race.owner.register_key(race.type, key.public_key, allow=["read:*", "write:*"])
    answer = race.send(f"/entities/{race.thing}/edit?field=city", key=key, value="Lisbon")
    assert "Nothing was changed" in answer.text and race.state()[0] == "Faro"


def test_a_retraction_that_somebody_else_has_just_made_stays(race):
    path = f"/observations/{race.claim}/retract"
    assert race.send(path, lambda: race.owner.retract(race.claim)).status_code == 303
    assert race.state()[0] == "Porto"


def test_a_busy_entity_is_deleted_restored_merged_and_unmerged(race):
    for deed, state in (
        ("delete", ("Faro", True, True)),
        ("restore", ("Faro", False, True)),
        (f"merge/{race.other}", ("Faro", False, False)),
        ("unmerge", ("Faro", False, True)),
    ):
        assert race.send(f"/entities/{race.thing}/{deed}").status_code == 303, deed
        assert race.state() == state


def test_a_merge_is_guarded_on_both_sides(race):
    path = f"/entities/{race.thing}/merge/{race.other}"
    answer = race.send(path, lambda: race.store({"city": "Braga"}, "b"), clashes=0)
    assert is_taken_back(answer) and race.state() == ("Faro", False, True)


@pytest.mark.parametrize("deed", ["delete", "merge/{0.other}"])
def test_what_has_just_joined_a_third_entity_stays_with_it(race, deed):
    third = race.store({"name": "One"}, "c").entity_id
    path = f"/entities/{race.thing}/{deed.format(race)}"
    assert "It is merged into" in race.send(path, lambda: race.owner.merge(race.thing, third)).text
    survivor = race.owner.get(race.thing)
    assert (survivor.entity_id, survivor.deleted) == (third, False)


def test_a_revert_is_tried_again_but_never_goes_unguarded(race):
    path = f"/reverts/plan?observation={race.claim}"
    assert "without a pause" in race.send(path).text and race.state()[0] == "Faro"
    race.attempts = 0
    assert race.send(path, clashes=2).status_code == 303 and race.state()[0] == "Porto"
