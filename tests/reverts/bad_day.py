"""An agent goes wrong for a while, in every way that it can, while another works honestly."""

from random import Random

from neotoma import deletion, facts, link, merge, retraction

ACTIONS = ("read", "write", "correct", "link", "merge", "delete", "schema")
GRANTS = [f"{action}:*" for action in ACTIONS]
TYPE = "account"
SIZE = 200


def set_up(client):
    """The state before the bad day. Gives the results, by key."""
    client.define_schema(TYPE, {"seats": {"type": "integer", "indexed": True}, "tags": "list"})
    made = client.write(
        facts(TYPE, {"name": f"Account {n}", "seats": n, "tags": ["old"]}, key=str(n))
        for n in range(SIZE)
    ).results
    client.write(link(made[n].entity_id, "pays", made[n + 1].entity_id) for n in range(0, 40, 2))
    return made


def work_honestly(client, turn):
    keys = map(str, range(turn, SIZE, 9))
    client.write(facts(TYPE, {"seats": 1000 + turn, "tags": [f"t{turn}"]}, key=key) for key in keys)


def go_wrong(rogue, made, between_turns):
    """500 observations and a change of schema."""
    random, ids = Random(16), [each.entity_id for each in made]

    def nonsense(count):
        keys = (str(random.randrange(SIZE + 20)) for _ in range(count))
        return [facts(TYPE, {"name": "Spam", "seats": -1, "junk": key}, key=key) for key in keys]

    turns = [
        nonsense(200),
        [link(ids[n], "owes", random.choice(ids[100:])) for n in range(50)],
        [merge(ids[n], ids[n + 1]) for n in range(0, 80, 2)],
        [retraction(each.entity_id, each.observation_id) for each in made[80:100]],
        nonsense(160),
        [deletion(entity_id) for entity_id in ids[100:130]],
    ]
    for turn, drafts in enumerate(turns):
        rogue.write(drafts)
        between_turns(turn)
    rogue.define_schema(TYPE, {"tags": {"strategy": "union"}, "junk": "text"})


def state_of(client):
    """All that a user sees, without what differs between two tellings of one story."""
    entities = {
        each.entity_id: (each.fields, each.deleted, each.merged_ids, sorted(each.conflicts))
        for each in client.list(TYPE, include_deleted=True, page_size=1000)
    }
    links = {
        (each.from_id, each.kind, each.to_id)
        for entity_id in sorted(entities)[::4]
        for each in client.links(entity_id)
    }
    return entities, links, client.schema(TYPE).fields
