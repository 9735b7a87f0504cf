"""A user's day with a new instance: every command that prints JSON and ends by itself."""

import json

# The fields that the tours store. As keys, these are the user's and not the product's.
FIELDS = {"email", "city", "phone", "founded", "tags", "total", "wish"}


def take(run, peer):
    """`run` is a Shell, and `peer` a second server."""
    ada, firm = _write(run)
    _read(run, ada, firm)
    _put_right(run, ada, firm)
    _manage_access(run)
    _talk(run)
    _receive_a_guest(run)
    _prove_and_take_away(run, ada)
    _sync(run, peer)
    return ada


def go_further(run, ada):
    """What came after the first release. Returns an observation that a stale value is based on."""
    basis = _follow_lineage(run, ada)
    _revert(run)
    _bring_in_texts(run)
    run("recall", "Ada")
    run("store", "chore --key one wish=Sweep")
    run("work", "--type chore --count 1 -- true")
    run("export", "links.jsonl --format jsonl --links")
    run(
        "erase",
        f"{run('store', 'memo --key secret wish=Ada')['results'][0]['observation_id']} --yes",
    )
    run("store", "memo --key gossip wish=ada@example.com")
    assert run("erase", f"{ada} --dry-run")["mentions"]
    run("erase", "--status")
    run("peer preview", "there --limit 1")
    return basis


def _entity(written):
    return written["results"][0]["entity_id"]


def _write(run):
    run("schema define", "firm --field founded:date --field tags:list --set tags.strategy=union")
    run("schema patch", "firm --field total:decimal --set total.minimum=0 --indexed total")
    firm = _entity(run("store", "firm --key looms founded=1987-03-02 tags=wool total=19.90"))
    (run.folder / "letter.txt").write_text("Ada lives in London.")
    source = run("source add", "letter.txt")["source_id"]
    cited = f"--source crm --source-id {source} --on-behalf-of github:7 --actor-name Ada"
    ada = _entity(run("store", f"contact email=ada@example.com city=London phone=5550100 {cited}"))
    run("store", "contact email=ada@example.com city=Ghent --source mail")
    run("link", f"{ada} works_at {firm} total:=3")
    run("source show", source)
    run("source list")
    run("source learned", source)
    run("source get", f"{source} -o copy.txt")
    assert (run.folder / "copy.txt").read_text() == "Ada lives in London."
    for total in (1, 2):
        (run.folder / "orders.csv").write_text(f"number,total\nA,{total}\n")
        run("import", "orders.csv --type sale --key-column number --dry-run")
        run("import", "orders.csv --type sale --key-column number")
    return ada, firm


def _read(run, ada, firm):
    assert run("get", firm)["fields"] == {
        "founded": "1987-03-02",
        "tags": ["wool"],
        "total": "19.90",
    }
    assert [claim["value"] for claim in run("get", ada)["conflicts"]["city"]] == ["Ghent", "London"]
    assert run("list", "contact --where city=Ghent")["entity_id"] == ada
    assert run("lookup", "ada@example.com")["entity_id"] == ada
    assert run("search", "ghent")["entity_id"] == ada
    assert run("count", "contact")["count"] == 1
    assert run("links", ada)["to"] == firm
    for command in ("info", "health", "trust", "types", "conflicts", "timeline", "changes"):
        run(command)
    run("traverse", ada)
    run("why", f"{ada} city")
    first = run("history", ada)
    run("observation", first["observation_id"])
    run("diff", f"{ada} {first['position']}")
    run("schema show", "firm")
    run("schema list")
    run("subscription create", "triage --type contact --from-beginning")
    assert run("watch", "--subscription triage --count 1")["entity_id"] == ada
    run("subscription list")
    run("subscription create", "spare")
    run("subscription delete", "spare")
    run("mirror", "--folder pages --once")


def _put_right(run, ada, firm):
    run("resolve", f"{ada} city=London")
    run("correct", f"{firm} total=20")
    wrong = run("update", f"{firm} tags=silk")["results"][0]["observation_id"]
    run("retract", wrong)
    run("reinstate", wrong)
    run("split", f"{wrong} --key silks")
    twin = _entity(run("store", "contact --key twin email=ada@example.com phone=5550100"))
    run("duplicates", "contact")
    run("merge", f"{twin} {ada}")
    run("unmerge", twin)
    run("link", f"{twin} works_at {firm}")
    run("unlink", f"{twin} works_at {firm}")
    run("delete", twin)
    run("restore", twin)
    run("store", f"contact --id {twin} --source-file orders.csv city=Lund")
    run("erase", f"{twin} --dry-run")
    run("erase", f"{twin} --yes")


def _manage_access(run):
    run("key create", "scout --allow read:contact --talk")
    run("key grant", "scout --allow write:firm")
    run("key create", "spare --local")
    run("key public", "spare")
    for command in ("register", "rotate", "suspend", "resume", "revoke"):
        run(f"key {command}", "spare")
    run("space create", "annex")
    for command in ("key list", "whoami", "token", "space list", "audit"):
        run(command)
    run("mcp-setup", "host --no-start")


def _talk(run):
    conversation = run("send", "Hello --to scout")["conversation_id"]
    assert run("inbox", "--as scout")["body"] == "Hello"
    run("thread", conversation)
    run("thread", f"{conversation} --follow --from start --count 1")


def _receive_a_guest(run):
    run("policy set", "feedback --guests read_own")
    run("policy set", "firm --guests read_only")
    run("policy list")
    run("policy limits", "--max-streams 9")
    run("guest types")
    run("guest get", run("guest list", "firm")["entity_id"])
    submitted = run("guest submit", "feedback wish=Faster --name Mira")
    token = f"--token={submitted['read_back_token']}"
    run("guest reply", f"Please {token}")
    assert run("guest follow", token)["fields"] == {"wish": "Faster"}
    run("guest watch", f"{token} --from start --count 1 --timeout 20")
    run("policy revoke-read-back", submitted["submission_id"])


def _prove_and_take_away(run, ada):
    key = f"--public-key {run('info')['public_key']}"
    run("checkpoint")
    run("checkpoint")
    assert run("verify")["sound"]
    run("prove", run("history", ada)["observation_id"])
    run("evidence", f"{ada} city -o city.evidence")
    run("check", f"city.evidence {key}")
    run("export", "default.archive")
    run("check", f"default.archive {key}")
    run("import", "default.archive --merge --dry-run")
    run("export", "contacts.jsonl --format jsonl")
    assert json.loads((run.folder / "contacts.jsonl").read_text().splitlines()[0])["entity_id"]


def _sync(run, peer):
    there = peer.client()
    there.add_peer("here", bytes.fromhex(run("info")["public_key"]), allow=["erase"])
    there.store("memo", {"wish": "Rain"}, key="theirs")
    key = there.info().public_key.hex()
    run("peer add", f"there --public-key {key} --address {peer.address} --on-demand")
    assert run("peer compare", "there")["differences"]
    assert run("peer sync", "there")["received"] == 1
    assert run("digest")["digest"] == there.digest().digest
    run("peer change", "there --direction send")
    for command in ("pause", "resume", "status"):
        run(f"peer {command}", "there")
    run("peer list")
    run("peer add", f"spare --public-key {run('key public', 'spare')['public_key']}")
    run("peer remove", "spare")


def _follow_lineage(run, ada):
    basis = run("store", "part --key bolt total:=10")["results"][0]["observation_id"]
    quote = _entity(run("store", f"quote --key first total:=50 --based-on {basis}"))
    run("link", f"{quote} for {ada} --based-on {basis}")
    run("store", "part --key bolt total:=12")
    assert run("impact", basis)["entity_id"] == quote
    assert run("stale")["entity_id"] == quote
    run("why", f"{quote} total")
    run("delete", f"{quote} --dry-run")
    return basis


def _revert(run):
    run("store", "bid --key only total:=1")
    wrong = run("store", "bid --key only total:=2 --source feed")["results"][0]["observation_id"]
    run("store", f"bid --key misled total:=3 --based-on {wrong}")
    reverted = run("revert", "--source feed --type bid --yes")
    assert reverted["dependents"]
    run("unrevert", reverted["revert_id"])
    run("reverts")


def _bring_in_texts(run):
    (run.folder / "guide.md").write_text("# Looms\n\nOil them weekly.\n")
    run("import", "guide.md")
    turn = {"conversation": "standup", "id": "1", "speaker": "Ivo", "text": "Morning"}
    (run.folder / "standup.jsonl").write_text(json.dumps(turn))
    run("import", "standup.jsonl --format transcript")
    run("schema show", "turn")
