"""Fills a server with a design studio's invented records, to explore with `neotoma web`.

Three agents read a CRM, a mailbox and a ledger. They mostly agree.
"""

from contextlib import ExitStack
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

from neotoma import TALK_GRANTS, Client, Key, Reference

MAIL = b"From: ines@harbour.example\n\nWe have moved to Lisbon. My new number is +351 555 0199.\n"


def days_ago(days: int) -> datetime:
    return datetime.now(UTC) - timedelta(days=days, minutes=137 * days)


def in_days(days: int) -> date:
    return datetime.now(UTC).date() + timedelta(days=days)


def hire(owner: Client, name: str, *grants: str) -> Client:
    key = Key.generate()
    owner.register_key(name, key.public_key, ["read:*", *grants, *TALK_GRANTS])
    return Client(key=key)


def record_clients(owner: Client, crm: Client, mail: Client) -> tuple[Reference, Reference]:
    company = {"name": "Harbour Books", "domain": "harbour.example", "industry": "Publishing"}
    harbour = Reference(crm.store("company", company, source="crm").entity_id)
    for name, mailbox in [("Ivo Brandt", "ivo"), ("Mira Okafor", "mira")]:
        colleague = {"name": name, "email": f"{mailbox}@harbour.example", "employer": harbour}
        crm.store("contact", colleague | {"city": "Porto", "title": "Editor"}, source="crm")

    email = {"email": "ines@harbour.example"}
    card = {"name": "Inés Calloway", "city": "Porto", "title": "Editor", "employer": harbour}
    ines = crm.store("contact", email | card, source="crm", observed_at=days_ago(40)).entity_id
    crm.store("contact", email | {"tags": ["client"]}, source="crm", observed_at=days_ago(21))
    mail.store(
        "contact",
        email | {"city": "Lisbon", "phone": "+351 555 0199", "tags": ["prefers email"]},
        source="inbox",
        locator="line 3",
        source_id=mail.upload_source(MAIL, name="new-address.eml").source_id,
        observed_at=days_ago(6),
    )
    mail.store("contact", {"email": "ivo@harbour.example", "title": "Art editor"}, source="inbox")
    owner.correct(ines, {"title": "Publisher"}, reason="Promoted in spring.", source="phone call")
    return harbour, Reference(ines)


def record_work(owner: Client, ledger: Client, harbour: Reference, ines: Reference) -> str:
    plan = {"name": "Spring catalogue", "status": "active", "owner": ines, "due": in_days(30)}
    project = Reference(owner.store("project", plan).entity_id)
    for title, status, days in [
        ("Choose the cover", "done", -4),
        ("Proof the first pages", "open", 3),
        ("Send files to the printer", "open", 21),
    ]:
        task = {"title": title, "status": status, "due": in_days(days)}
        owner.store("task", task | {"project": project, "assignee": ines}, new=True)
    bill = {"customer": harbour, "contact": ines, "issued": in_days(-4), "due": in_days(26)}
    for source, amount in [("quote", "4800.00"), ("books", "4950.00")]:
        fields = bill | {"amount": Decimal(amount), "currency": "EUR", "status": "sent"}
        invoice = ledger.store("invoice", fields, key="INV-1042", source=source).entity_id
    owner.link(invoice, "bills_for", project.entity_id)
    return invoice


def main() -> None:
    with ExitStack() as clients:
        owner = clients.enter_context(Client())
        agents = owner.keys()
        if any(agent.name == "crm-sync" for agent in agents):
            raise SystemExit("The studio is in this space already. Run: neotoma web")
        crm = clients.enter_context(hire(owner, "crm-sync", "write:contact", "write:company"))
        mail = clients.enter_context(hire(owner, "mail-reader", "write:contact"))
        ledger = clients.enter_context(hire(owner, "bookkeeper", "write:invoice"))
        owner.create_subscription("new-invoices", types=["invoice"])
        invoice = record_work(owner, ledger, *record_clients(owner, crm, mail))
        question = "The books say 4,950, but the quote says 4,800. Did they agree to more?"
        asked = ledger.send(question, to=["mail-reader"], about=invoice)
        mail.send("Yes: Inés approved a second proof, for 150.", reply_to=asked.message_id)
    print("Stored. Now run: neotoma web")


if __name__ == "__main__":
    main()
