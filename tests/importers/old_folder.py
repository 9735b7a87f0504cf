"""Builds a data folder in the TypeScript Neotoma's format. Tables get the columns that are used."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from hashlib import sha256

START = datetime(2025, 3, 1, tzinfo=UTC)


class OldFolder:
    def __init__(self, path, database="neotoma.db", sources="sources"):
        self.path = path
        self.database = path / database
        self.tables = {}
        self._sources = path / sources / "u1"
        self._sources.mkdir(parents=True, exist_ok=True)
        self._minutes = 0

    def now(self):
        self._minutes += 1
        return f"{START + timedelta(minutes=self._minutes):%Y-%m-%dT%H:%M:%S}.000Z"

    def add(self, table, **columns):
        rows = self.tables.setdefault(table, [])
        rows.append({"id": f"{table[0]}{len(rows)}", "user_id": "u1", **columns})
        return rows[-1]

    def source(self, content, **columns):
        content_hash = sha256(content).hexdigest()
        (self._sources / content_hash).write_bytes(content)
        return self.add("sources", content_hash=content_hash, **columns)["id"]

    def entity(self, old_id, entity_type, **columns):
        return self.add(
            "entities", id=old_id, entity_type=entity_type, created_at=self.now(), **columns
        )

    def observe(self, entity, fields, client="agent-a", **columns):
        if "source_id" not in columns:
            columns["source_id"] = self.source(json.dumps(fields).encode())
        defaults = {"observed_at": self.now(), "source_priority": 100}
        return self.add(
            "observations",
            entity_id=entity["id"],
            entity_type=entity["entity_type"],
            fields=fields,
            provenance={"client_name": client},
            **defaults | columns,
        )

    def decide(self, entity, fields, priority=1000):
        return self.observe(entity, fields, source_id=None, source_priority=priority)

    def relate(self, start, kind, end, metadata):
        ends = {"source_entity_id": start["id"], "target_entity_id": end["id"]}
        columns = {"relationship_type": kind, "metadata": metadata, "observed_at": self.now()}
        self.add("relationship_observations", **ends, **columns)

    def merge(self, member, survivor):
        member |= {"merged_to_entity_id": survivor["id"], "merged_at": self.now()}
        for observation in self.tables["observations"]:
            if observation["entity_id"] == member["id"]:
                observation["entity_id"] = survivor["id"]

    def show(self, entity, snapshot):
        self.add("entity_snapshots", entity_id=entity["id"], snapshot=snapshot)

    def save(self):
        self.database.unlink(missing_ok=True)
        with closing(sqlite3.connect(self.database)) as database, database:
            database.execute("PRAGMA synchronous = OFF")
            for table, rows in self.tables.items():
                columns = list({column: None for row in rows for column in row})
                database.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
                database.executemany(
                    f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})",
                    [[_stored(row.get(column)) for column in columns] for row in rows],
                )
        return self.path


def _stored(value):
    return json.dumps(value) if isinstance(value, dict | list) else value
