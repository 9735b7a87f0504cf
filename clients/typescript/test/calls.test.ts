/** Writing and reading. */

import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { test } from "node:test";
import {
  Day,
  Decimal,
  Double,
  facts,
  hasReason,
  PreciseDate,
  pages,
  Reference,
} from "neotoma-client";
import { AccessService } from "neotoma-client/v1/access_service_pb";
import { HistoryService } from "neotoma-client/v1/history_service_pb";
import { Strategy } from "neotoma-client/v1/schema_pb";
import { SchemaService } from "neotoma-client/v1/schema_service_pb";
import { SourceService } from "neotoma-client/v1/source_service_pb";
import { erasure, freshName, open, openAlone, register, take } from "./fixtures.js";

function schemaPatch(entityType: string, strategies: Record<string, Strategy>) {
  const fields = Object.fromEntries(
    Object.entries(strategies).map(([name, strategy]) => [name, { strategy }]),
  );
  return { entityType, statement: { case: "schema", value: { fields } } } as const;
}

test("every kind of value reads back exactly, from a signed writer", async (t) => {
  const type = freshName();
  const key = await register(open(t), type);
  const client = open(t, { key });
  const fields = {
    count: 3,
    big: 9007199254740993n,
    ratio: 0.1,
    huge: new Double(6.02e23),
    total: new Decimal("19.90"),
    text: "\ufeffO'Dowd 🐀",
    due: new Day("2026-05-01"),
    seen: new Date("1969-12-31T23:59:59.500Z"),
    exact: new PreciseDate(1777627800123, 456000),
    owner: new Reference(`contact_${"a".repeat(32)}`),
    nested: [true, null, JSON.parse('{"__proto__": 1, "constructor": []}')],
    cleared: null,
  };
  const stored = await client.store(type, fields, { key: "a", source: "crm", locator: "row 2" });
  const snapshot = await client.get(stored.entityId);
  assert.deepEqual(snapshot.fields, fields);
  const { writer, tier, source, locator, observationId } = snapshot.provenance.big ?? {};
  assert.deepEqual(
    [writer, tier, source, locator, observationId],
    [type, "SIGNED", "crm", "row 2", stored.observationId],
  );
  await assert.rejects(client.store(freshName(), { n: 1 }, { key: "a" }), {
    code: "PERMISSION_DENIED",
    reason: "NOT_GRANTED",
  });
});

test("the last of several writes wins, with the clock frozen", async (t) => {
  const [client, type, frozen] = [open(t), freshName(), Date.now()];
  t.mock.method(Date, "now", () => frozen);
  for (let n = 0; n < 8; n++) {
    const { entityId } = await client.store(type, { n }, { key: "a" });
    assert.equal((await client.get(entityId)).fields.n, n);
  }
});

test("an update settles a conflict, even with a claim from a clock that is ahead", async (t) => {
  const [client, type] = [open(t), freshName()];
  const first = await client.store(type, { city: "Ghent" }, { key: "a", source: "crm" });
  const observedAt = new Date(Date.now() + 300_000);
  await client.store(type, { city: "Porto" }, { key: "a", source: "web", observedAt });
  const { conflicts } = await client.get(first.entityId);
  assert.deepEqual(
    conflicts.city?.map(({ value }) => value),
    ["Porto", "Ghent"],
  );

  await client.update(first.entityId, { city: "Turin" });
  const settled = await client.get(first.entityId);
  assert.deepEqual([settled.fields, settled.conflicts], [{ city: "Turin" }, {}]);
  const then = await client.get(first.entityId, { knownAt: first.position });
  assert.equal(then.fields.city, "Ghent");
});

test("a correction outranks later facts, and the reply says so", async (t) => {
  const [client, type] = [open(t), freshName()];
  const { entityId } = await client.store(type, { phone: "1" }, { key: "a" });
  const corrected = await client.correct(entityId, { phone: "2" });
  const { results } = await client.store(type, { phone: "1" }, { entityId });
  assert.equal(results[0]?.outranked[0]?.observationId, corrected.observationId);
  assert.equal((await client.get(entityId)).fields.phone, "2");
});

test("idempotency keys, dry runs and expected versions", async (t) => {
  const [client, type] = [open(t), freshName()];
  const once = { new: true, idempotencyKey: type };
  const tried = await client.store(type, { n: 1 }, { ...once, dryRun: true });
  await assert.rejects(client.get(tried.entityId), { reason: "ENTITY_NOT_FOUND" });
  const first = await client.store(type, { n: 1 }, once);
  const again = await client.store(type, { n: 1 }, once);
  assert.deepEqual([first.replayed, again.replayed, again.entityId], [false, true, first.entityId]);
  await assert.rejects(client.store(type, { n: 2 }, once), { reason: "IDEMPOTENCY_KEY_REUSED" });
  await assert.rejects(client.update(first.entityId, { n: 2 }, { expectedVersion: 0 }), {
    reason: "VERSION_MISMATCH",
  });
  await client.update(first.entityId, { n: 2 }, { expectedVersion: first.position });
});

test("a refused write lists its faults, and counts those that do not fit", async (t) => {
  const type = freshName();
  const drafts = [facts(type, { n: 1 }, { key: "a" }), ...Array(500).fill(facts(type, { n: 1 }))];
  const error = await open(t)
    .write(drafts)
    .catch((thrown: unknown) => thrown);
  assert.ok(hasReason(error, "NO_IDENTITY"));
  assert.deepEqual([error.code, error.faultCount], ["INVALID_ARGUMENT", 500]);
  assert.match(error.faults[0]?.field ?? "", /^observations\[1\]/);
});

test("a list filters, sorts and pages, and a watch goes on from it", async (t) => {
  const [client, type] = [open(t), freshName()];
  await client.write([1, 2, 3, 4, 5, 6].map((n) => facts(type, { n }, { new: true })));
  const where = [
    ["n", ">", 1],
    ["n", "in", [1, 2, 3, 5, 6]],
    ["due", "missing"],
  ] as const;
  const listing = client.list(type, { where, sort: "-n", pageSize: 3 });
  const listed = [];
  for await (const { fields } of listing) listed.push(fields.n);
  assert.deepEqual(listed, [6, 5, 3, 2]);
  const later = await client.store(type, { n: 7 }, { new: true });
  const [event] = await take(await client.watch({ types: [type], start: listing.cursor }), 1);
  assert.equal(event?.observationId, later.observationId);
});

test("a snapshot larger than a message arrives whole", async (t) => {
  const [client, type] = [open(t), freshName()];
  await client.write([schemaPatch(type, { tags: Strategy.UNION, notes: Strategy.MAP })]);
  const tags = [..."abcde"].map((letter) => letter.repeat(900_000));
  const notes = tags.map((tag, index) => [index ? `k${index}` : "__proto__", tag] as const);
  let entityId = "";
  for (const [name, tag] of notes) {
    ({ entityId } = await client.store(
      type,
      { tags: [tag], notes: new Map([[name, tag]]) },
      { key: "a" },
    ));
  }
  await client.store(type, {}, { entityId, remove: { tags: tags.splice(0, 1) } });
  const whole = JSON.stringify({ notes: Object.fromEntries(notes), tags });
  assert.ok(JSON.stringify((await client.get(entityId)).fields) === whole);
  const listed = [];
  for await (const { fields } of client.list(type)) listed.push(JSON.stringify(fields) === whole);
  assert.deepEqual(listed, [true]);
});

test("stubs of every kind call in the client's space", async (t) => {
  const space = freshName();
  await open(t).stub(AccessService).createSpace({ name: space });
  const client = open(t, { space });
  const sources = client.stub(SourceService);
  const [head, tail] = [randomBytes(70_000), randomBytes(10)];
  const sourceId = createHash("sha256").update(head).update(tail).digest("hex");
  await sources.uploadSource([{ sourceId, content: head }, { content: tail }]);
  const downloaded = [];
  for await (const { content } of sources.downloadSource({ sourceId })) downloaded.push(content);
  assert.ok(Buffer.concat(downloaded).equals(Buffer.concat([head, tail])));
  await assert.rejects(open(t).stub(SourceService).getSource({ sourceId }), {
    reason: "SOURCE_NOT_FOUND",
  });

  await client.write([1, 2, 3].map((n) => facts(space, { n }, { new: true, sourceId })));
  const sizes = [];
  for await (const page of pages(client.stub(HistoryService).listObservations, { pageSize: 2 })) {
    sizes.push(page.entries.length);
  }
  assert.deepEqual(sizes, [2, 1]);
});

test("only a write with a basis is of format 2", async (t) => {
  const type = freshName();
  const client = open(t);
  // The server refuses a write of any format but the oldest that can hold it.
  const basis = await client.store(type, { n: 1 }, { key: "a", basedOn: [] });
  const { entityId, observationId } = basis;
  const basedOn = [observationId];
  const other = await client.write([
    facts(type, {}, { key: "b" }),
    facts(type, {}, { key: "c", basedOn }),
  ]);
  await client.update(entityId, { n: 2 }, { basedOn });
  await client.correct(entityId, { n: 3 }, { basedOn });
  const link = { kind: "cites", to: { case: "toEntityId", value: other.entityId } } as const;
  const entity = { case: "entityId", value: entityId } as const;
  await client.write([
    { entityType: type, entity, basedOn, statement: { case: "link", value: link } },
  ]);
  const { dependents } = await client.stub(HistoryService).listDependents({ observationId });
  assert.equal(dependents.length, 4);
});

test("a sequence, bookkeeping and the erasure of one observation are of format 2", async (t) => {
  const [client, entityType] = [await openAlone(t), freshName()];
  const patches = [{ strict: false }, { bookkeeping: false }, { sequence: { textField: "text" } }];
  for (const value of patches) {
    await client.write([{ entityType, statement: { case: "schema", value } }]);
  }
  const { schema } = await client.stub(SchemaService).getSchema({ entityType });
  assert.equal(schema?.sequence?.textField, "text");

  const { entityId } = await client.store(entityType, { text: "kept" }, { key: "a" });
  const { observationId } = await client.store(entityType, { text: "secret" }, { key: "a" });
  await client.write([erasure(entityType, entityId, { observationId })]);
  assert.equal((await client.get(entityId)).fields.text, "kept");
  await client.write([erasure(entityType, entityId)]);
  await assert.rejects(client.get(entityId), { code: "NOT_FOUND" });
});

test("a list takes groups, paths and several sort keys", async (t) => {
  const client = open(t);
  const type = freshName();
  await client.write([
    facts(type, { s: "a", n: 1, total: "20" }, { key: "low" }),
    facts(type, { s: "a", n: 2, meta: { kind: "pref" } }, { key: "high" }),
    facts(type, { s: "b", n: 3, total: "100" }, { key: "last" }),
    facts(type, { s: "a", n: 4, total: "9" }, { key: "small" }),
    facts(type, { s: "c", n: 5, total: "50" }, { key: "excluded" }),
  ]);
  const listing = client.list(type, {
    where: [
      { any: [[["meta", "kind"], "=", "pref"], { lenient: [["total", ">", 10]] }] },
      { none: [["s", "=", "c"]] },
    ],
    sort: ["s", "-n"],
    pageSize: 2,
  });
  const keys = [];
  for await (const snapshot of listing) keys.push(...snapshot.keys);
  assert.deepEqual(keys, ["high", "low", "last"]);
  assert.throws(() => client.list(type, { where: [{ either: [] } as never] }), /Expected a group/);
});
