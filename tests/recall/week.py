"""An invented week at a small consultancy: about 80 entities, by three agents and the owner."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

from neotoma import Turn, facts

COMPANIES = {
    "Halden Robotics": ("halden.example", "warehouse robots"),
    "Bluefin Foods": ("bluefin.example", "frozen food"),
    "Corvid Analytics": ("corvid.example", "software"),
    "Dunmore Timber": ("dunmore.example", "forestry"),
    "Eastgate Clinics": ("eastgate.example", "health care"),
    "Fennel Books": ("fennel.example", "publishing"),
    "Granite Mutual": ("granite.example", "insurance"),
    "Ionic Transit": ("ionic.example", "buses"),
}
PEOPLE = """
    Priya Nair, Tomas Berg, Wen Zhao, Olu Adeyemi, Carla Ruiz, Henrik Dahl, Mina Park, Jonas Weber,
    Aiko Mori, Samir Haddad, Ines Costa, Luca Ferri, Nora Quinn, Ravi Menon, Elsa Lind, Omar Said,
    Greta Holm, Yusuf Kaya, Dana Levi, Piotr Nowak, Maeve Doyle, Kofi Mensah, Lena Vogt, Hugo Marin
"""
ROLES = ("Head of operations", "Finance lead", "Engineer")
FINISHED_TASKS = """
    Book the venue, Order new laptops, File the quarterly return, Update the price list,
    Archive old tickets, Renew the domain, Draft the newsletter, Clean the mailing list,
    Back up the wiki, Review the travel policy, Reconcile petty cash, Rotate the office keys
"""


def _listed(text):
    return [each.strip() for each in text.split(",")]


class Week:
    def __init__(self, space):
        self.space, self.now = space, datetime.now(UTC)
        self.today = self.now.date()
        self.crm, self.billing, self.claude = map(space.agent, ("crm", "billing", "claude"))
        self.ids = {}
        self._people_and_companies()
        self._work()
        self._standing_matters()
        self._midweek()
        # The log's clock cannot be set, so this stands for the start of yesterday.
        self.yesterday = datetime.now(UTC)
        self._since_yesterday()

    def _day(self, offset):
        return self.today + timedelta(days=offset)

    def _store(self, client, days_ago, type, entities, source=None):
        """`entities` has each one's fields by its name. Those of no identity get it as a key."""
        is_keyed = type not in ("company", "contact", "project", "preference")
        when = self.now - timedelta(days=days_ago)
        drafts = [
            facts(type, fields, key=name if is_keyed else None, observed_at=when, source=source)
            for name, fields in entities.items()
        ]
        written = client.write(drafts).results
        self.ids |= {name: each.entity_id for name, each in zip(entities, written, strict=True)}

    def _people_and_companies(self):
        companies = {
            name: {"name": name, "domain": domain, "industry": industry, "plan": "basic"}
            for name, (domain, industry) in COMPANIES.items()
        }
        companies["Halden Robotics"]["phone"] = "555 0100"
        self._store(self.crm, 6, "company", companies, source="hubspot")
        contacts = {}
        for number, name in enumerate(_listed(PEOPLE)):
            employer = list(COMPANIES)[number // 3]
            email = f"{name.split()[0].lower()}@{COMPANIES[employer][0]}"
            fields = {"email": email, "title": ROLES[number % 3], "employer": employer}
            contacts[name] = {"name": name, **fields}
        self._store(self.crm, 6, "contact", contacts, source="hubspot")

    def _work(self):
        projects = {
            "Dock automation": {"status": "active", "owner": "Priya Nair"},
            "Cold chain audit": {"status": "active", "owner": "Olu Adeyemi"},
            "Website refresh": {"status": "done"},
        }
        named = {name: {"name": name, **fields} for name, fields in projects.items()}
        self._store(self.claude, 5, "project", named)
        self.claude.link(self.ids["Halden Robotics"], "sponsors", self.ids["Dock automation"])
        tasks = {
            title: {"status": "done", "due": self._day(-4)} for title in _listed(FINISHED_TASKS)
        }
        tasks |= {
            "Send the renewal quote": {"due": self._day(-2), "assignee": "Tomas Berg"},
            "Calibrate the dock sensors": {"due": self._day(0), "project": "Dock automation"},
            "Inspect the freezers": {"due": self._day(3), "project": "Cold chain audit"},
            "Write the safety case": {"project": "Dock automation"},
            "Chase the signed contract": {"due": self._day(1)},
        }
        titled = {title: {"title": title, "status": "open"} | more for title, more in tasks.items()}
        self._store(self.claude, 5, "task", titled)
        invoices = {
            f"INV-{1041 + number}": {
                "number": f"INV-{1041 + number}",
                "customer": name,
                "amount": Decimal(f"{4800 - 500 * number}.00"),
                "currency": "EUR",
                "status": "sent" if number < 2 else "paid",
                "due": self._day(5),
            }
            for number, name in enumerate(COMPANIES)
        }
        self._store(self.billing, 4, "invoice", invoices)
        events = {"Site visit": 2, "Kick-off": -3, "Annual review": 40}
        dated = {
            title: {"title": title, "starts_at": self._day(day)} for title, day in events.items()
        }
        dated["Site visit"]["attendees"] = ["Wen Zhao"]
        self._store(self.claude, 4, "event", dated)

    def _standing_matters(self):
        owner = self.space.owner
        preferences = {
            "meeting times": "never before 10:00",
            "report format": "one page, no slides",
        }
        chosen = {k: {"subject": "me", "name": k, "value": v} for k, v in preferences.items()}
        self._store(owner, 5, "preference", chosen)
        decisions = {
            "Bill in euros only": {"status": "accepted", "rationale": "Exchange losses in spring"},
            "Use lidar at the docks": {"status": "accepted", "project": "Dock automation"},
            "Offer a free tier": {"status": "superseded"},
        }
        titled = {title: {"title": title, **fields} for title, fields in decisions.items()}
        self._store(owner, 3, "decision", titled)
        notes = {
            "Renewal risk": (
                "They may leave unless support answers within a day.",
                "Halden Robotics",
            ),
            "Freezer models": ("Mostly units from 2019.", "Bluefin Foods"),
            "Bus depot": ("The depot moves in autumn.", "Ionic Transit"),
        }
        about = {
            k: {"title": k, "body": body, "about": self.ids[of]} for k, (body, of) in notes.items()
        }
        self._store(self.claude, 3, "note", about)

    def _midweek(self):
        halden = self.ids["Halden Robotics"]
        self.crm.update(halden, {"plan": "enterprise"}, source="hubspot")
        self.billing.store("company", {"phone": "555 0199"}, entity_id=halden)
        answered = self.crm.send("Is the price list final?", to=["claude"])
        self.claude.send("Yes, since Monday.", reply_to=answered.message_id, to=["crm"])
        said = [
            ("Priya", "Halden will sign if the pilot starts in March."),
            ("me", "March works. I will hold the first week."),
        ]
        when = self.now - timedelta(days=2)
        self.claude.add_turns([Turn("call", str(n), *each, when) for n, each in enumerate(said)])

    def _since_yesterday(self):
        ids = self.ids
        self.claude.update(ids["Chase the signed contract"], {"status": "done"})
        self.billing.update(ids["INV-1042"], {"status": "paid"})
        self.crm.update(ids["Tomas Berg"], {"title": "Chief financial officer"}, source="hubspot")
        self.claude.update(ids["Inspect the freezers"], {"due": self._day(6)})
        self.space.owner.delete(ids["Bus depot"])
        fresh = {"title": "Order spare grippers", "status": "open"}
        self._store(self.claude, 0, "task", {"Order spare grippers": fresh})
        self.claude.link(ids["Mina Park"], "advises", ids["Cold chain audit"])
        self.billing.send("May I write off the late fee for Bluefin?", to=["claude"])
