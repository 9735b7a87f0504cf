"""Importing again what the release imported adds only what it lost."""

import json
import shlex

import pytest

from tests.harness import release
from tests.harness.programs import INSTALLED
from tests.promises.shell import Shell

pytestmark = pytest.mark.one_engine

MEMORY = "\n".join(
    json.dumps({"type": "entity", "name": name, "entityType": "person", "observations": [seen]})
    for name, seen in (("Ivo", "Sails"), ("Una", "Rows"), ("Ivo", "Cooks"))
)
CONTACTS = "--type contact"
BOOK = "Name,E-mail 1 - Value,Phone\nKim,kim@a.example,1\nLee,lee@a.example,2\n"
# The file, its options, and the observations and entities that today's import adds.
FILES = {
    "plain.csv": ('id,n,at\na,"1,5",n/a\nb,$2,\na,3,x\n', "--type plain --key-column id", 0, 0),
    "typed.csv": ("id,n\na,1.5\nb,n/a\n", "--type typed --key-column id --accept-schema", 0, 0),
    "fees.csv": (
        "id,fee\na,1.5\nb,-\n",
        "--type transaction --key-column id --accept-schema",
        1,
        0,
    ),
    "book.csv": (BOOK, CONTACTS, 2, 0),
    "namesakes.csv": ("Name,Email Address\nSam,s@a.example\nSam,s@b.example\n", CONTACTS, 2, 1),
    "nobody.csv": ("name,email\nAl,N/A\nBo,N/A\n", CONTACTS, 1, 1),
    "ends.csv": ('id,a,b\r\n1,"x\r\ny",z\r\n2,x,y\r\n', "--type ends --key-column id", 1, 0),
    "lines.csv": ("sale,n\nA,1\nB,1\nB,2\n", "--type line --key-column sale --key-column n", 1, 1),
    "memory.jsonl": (MEMORY, "", 1, 0),
    "erased.csv": ("Name,Email Address\nGone,gone@a.example\n", CONTACTS, 0, 0),
}


def test_importing_again_adds_only_what_the_release_lost(tmp_path):
    for name, (text, *_) in FILES.items():
        (tmp_path / name).write_bytes(text.encode())

    def import_all(run):
        reports = {name: run("import", f"{name} {FILES[name][1]}") for name in FILES}
        return {n: (r["observations_added"], r["entities_created"]) for n, r in reports.items()}

    with (
        release.ReleasedServer(tmp_path) as server,
        Shell(release.programs(), server) as old,
        Shell(INSTALLED, server) as new,
    ):
        import_all(old)
        client = server.client()
        kim = client.store("contact", {"name": "Kim", "phone": "newer"}).entity_id
        old("erase", shlex.join([client.lookup("Gone")[0].entity_id, "--yes"]))
        server.upgrade()

        assert import_all(new) == {name: FILES[name][2:] for name in FILES}
        assert set(import_all(new).values()) == {(0, 0)}

        fields = client.get(kim).fields
        assert (fields["email"], fields["phone"]) == ("kim@a.example", "newer")
        names = sorted(each.fields["name"] for each in client.list("contact"))
        assert names == ["Al", "Bo", "Kim", "Lee", "Sam", "Sam"]
        assert {each.fields["a"] for each in client.list("ends")} == {"x\r\ny", "x"}
        assert client.lookup("Ivo")[0].fields["observations"] == ["Sails", "Cooks"]

        # A later export, too, finds the entities that the release made.
        (tmp_path / "book.csv").write_text(BOOK.replace(",1\n", ",9\n"))
        assert new("import", f"book.csv {CONTACTS}")["entities_created"] == 0
        assert client.get(kim).fields["phone"] == "9"
