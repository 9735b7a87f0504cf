/** Links, retraction and deletion, finding things, history, and sources. */

import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { createReadStream, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { type Client, Decimal, deletion, facts, link, Reference } from "neotoma-client";
import { erasure, freshName, open, openAlone, scratchFolder, take } from "./fixtures.js";

async function storeEach(client: Client, type: string, ...keys: string[]) {
  const { results } = await client.write(keys.map((key) => facts(type, { key }, { key })));
  return results.map(({ entityId }) => entityId);
}

test("links are made, listed, followed and ended", async (t) => {
  const [client, type] = [open(t), freshName()];
  const [a = "", b = "", c = ""] = await storeEach(client, type, "a", "b", "c");
  const properties = { share: new Decimal("0.50") };
  const linked = await client.link(a, "owns", b, { properties });
  await client.update(c, { parent: new Reference(b) });

  const found = await client.links(b, { pageSize: 1 }).toArray();
  assert.deepEqual(
    found
      .map((each) => [each.fromId, each.kind, each.toId, each.properties, each.isReference])
      .sort(),
    [
      [a, "owns", b, properties, false],
      [c, "parent", b, {}, true],
    ].sort(),
  );
  assert.deepEqual(await client.links(b, { direction: "outgoing" }).toArray(), []);
  const [owns, ...others] = await client.links(b, { kinds: ["owns"] }).toArray();
  assert.deepEqual([owns?.provenance?.observationId, others], [linked.observationId, []]);
  assert.deepEqual(
    [...(await client.traverse(a)).depths],
    [
      [a, 0],
      [b, 1],
      [c, 2],
    ],
  );
  assert.equal((await client.traverse(a, { depth: 1 })).depths.size, 2);

  await client.unlink(a, "owns", b);
  assert.deepEqual(await client.links(a).toArray(), []);
  assert.equal((await client.links(a, { knownAt: linked.position }).toArray()).length, 1);
});

test("an entity made with a link is created in one event, and its drafts can be used again", async (t) => {
  const [client, type] = [open(t), freshName()];
  const watch = await client.watch({ types: [type] });
  const [from, to] = [facts(type, { n: 1 }, { new: true }), facts(type, { n: 2 }, { key: "to" })];
  const blocks = link(from, "blocks", to, { reason: "It comes first." });
  await client.write([from, to, blocks]);
  const { results } = await client.write([to, from, blocks]);
  assert.deepEqual(
    results.map(({ created }) => created),
    [false, true, false],
  );
  const [made] = await client.links(results[1]?.entityId ?? "").toArray();
  assert.equal(made?.toId, results[0]?.entityId);
  assert.deepEqual(
    (await take(watch, 4)).map(({ kind, created }) => `${kind} ${created}`),
    ["facts true", "facts true", "link false", "link false"],
  );
});

test("a retraction and its reinstatement show in history and in why", async (t) => {
  const [client, type] = [open(t), freshName()];
  const { entityId, observationId: first } = await client.store(type, { n: 1 }, { key: "a" });
  const wrong = await client.store(type, { n: 2 }, { key: "a", source: "web", basedOn: [first] });
  const retracted = await client.retract(wrong.observationId, { reason: `Misread ${type}.` });
  assert.equal((await client.get(entityId)).fields.n, 1);
  await assert.rejects(client.retract(retracted.observationId), /neither facts nor a correction/);

  const log = await client.history(entityId, { pageSize: 2 }).toArray();
  assert.deepEqual(
    log.map((each) => [each.kind, each.fields, each.retracted, each.targetObservationId]),
    [
      ["facts", { n: 1 }, false, undefined],
      ["facts", { n: 2 }, true, undefined],
      ["retract", {}, false, wrong.observationId],
    ],
  );
  const reason = await client.readSource(log[2]?.provenance.sourceId ?? "");
  assert.equal(reason.toString(), `Misread ${type}.`);
  assert.deepEqual(await client.observation(wrong.observationId), log[1]);
  assert.deepEqual(await client.changes({ types: [type], source: "web" }).toArray(), [log[1]]);
  const since = log[1]?.recordedAt;
  assert.deepEqual(await client.history(entityId, { since, newestFirst: true }).toArray(), [
    log[2],
    log[1],
  ]);
  assert.deepEqual(await client.history(entityId, { kinds: ["retract"] }).toArray(), [log[2]]);
  const { strategy, winner, claims } = await client.why(entityId, "n");
  assert.deepEqual([strategy, winner?.observationId], ["last_write", first]);
  assert.deepEqual(
    claims.map(({ value, status, bases }) => [value, status, bases.map((basis) => basis.status)]),
    [
      [2, "retracted", ["holds"]],
      [1, "winning", []],
    ],
  );
  assert.equal((await client.why(entityId, "n", { limit: 1 })).claims.length, 1);

  await client.reinstate(wrong.observationId);
  assert.equal((await client.get(entityId)).fields.n, 2);
});

test("a restore takes effect after a delete from a clock that is ahead", async (t) => {
  const [client, type] = [open(t), freshName()];
  const [a = ""] = await storeEach(client, type, "a");
  await client.delete(a, { dryRun: true });
  assert.equal(await client.count(type), 1);
  await client.delete(a, { observedAt: new Date(Date.now() + 300_000) });
  assert.deepEqual(
    [await client.count(type), await client.count(type, { includeDeleted: true })],
    [0, 1],
  );

  const dated = await client.restore(a, { observedAt: new Date() });
  assert.ok(dated.results[0]?.outrankedBy);
  assert.equal((await client.get(a)).deleted, true);
  await client.restore(a);
  assert.equal((await client.get(a)).deleted, false);
});

test("a reason is not left behind by a refusal, barred by an erasure or revived by a retry", async (t) => {
  const [client, type, reason] = [await openAlone(t), freshName(), "duplicate"];
  const [a = "", b = ""] = await storeEach(client, type, "a", "b");
  await assert.rejects(client.delete(`${type}_${"0".repeat(32)}`, { reason }), {
    reason: "ENTITY_NOT_FOUND",
  });
  await client.delete(a, { reason, dryRun: true });
  assert.deepEqual(await client.sources().toArray(), []);

  const once = () => client.write([deletion(a, { reason })], { idempotencyKey: "once" });
  const { sourceId } = (await client.observation((await once()).observationId)).provenance;
  await client.write([erasure(type, "", { sourceId })]);
  assert.equal((await once()).replayed, true);
  assert.deepEqual(await client.sources().toArray(), []);

  const { provenance } = await client.observation(
    (await client.delete(b, { reason })).observationId,
  );
  assert.match(
    String(await client.readSource(provenance.sourceId ?? "")),
    /^duplicate\n[ \t]{64}$/,
  );
});

test("merged entities read as their survivor, by the ID asked for", async (t) => {
  const [client, type] = [open(t), freshName()];
  const [a = "", b = ""] = await storeEach(client, type, "a", "b");
  const missing = Array.from({ length: 1000 }, (_, n) => `${type}_${String(n).padStart(32, "0")}`);
  const survivors = async () =>
    [...(await client.getMany([b, ...missing, a, b]))].map(([id, { entityId }]) => [id, entityId]);
  await client.merge(a, b);
  assert.deepEqual(await survivors(), [
    [b, b],
    [a, b],
  ]);
  await client.unmerge(a);
  assert.deepEqual(await survivors(), [
    [b, b],
    [a, a],
  ]);
});

test("lookup, search and recall find an entity", async (t) => {
  const client = await openAlone(t);
  const ada = { name: "Ada Lovelace", email: "ada@example.com", notes: "Keeps packrats." };
  const { entityId } = await client.store("contact", ada);
  await client.store("note", { body: "Packrats hoard.", rank: 2 }, { key: "hoards" });
  for (const identifier of ["ADA@example.com", { email: ada.email }, entityId]) {
    assert.deepEqual(
      (await client.lookup(identifier)).map(({ fields }) => fields.name),
      [ada.name],
    );
  }
  assert.deepEqual(await client.lookup(ada.email, { type: "note" }), []);

  const all = await client.search("packrats", { mode: "keyword", waitMs: 30_000 });
  assert.deepEqual([all.hits.length, all.mode, all.isCurrent], [2, "keyword", true]);
  const { hits } = await client.search("packrats", { types: ["contact"] });
  assert.deepEqual(
    hits.map((hit) => [hit.entityId, hit.type, hit.field, hit.snippet, hit.title]),
    [[entityId, "contact", "notes", ada.notes, ada.name]],
  );
  const either = await client.search("packrats", { where: [{ any: [["rank", "in", [2, 3]]] }] });
  assert.deepEqual(
    either.hits.map(({ type }) => type),
    ["note"],
  );

  const recalled = await client.recall("Who is Ada Lovelace?");
  assert.equal(recalled.entityIds[0], entityId);
  assert.match(recalled.text, /ada@example\.com/);
  const later = await client.store("note", { body: "Middens last." }, { key: "middens" });
  assert.deepEqual((await client.recall("", { since: recalled.cursor })).entityIds, [
    later.entityId,
  ]);
});

test("a source goes up as a file, bytes or a stream, and comes down whole", async (t) => {
  const [client, folder] = [await openAlone(t), scratchFolder(t)];
  const [path, copy, content] = [
    join(folder, "a.bin"),
    join(folder, "b.bin"),
    randomBytes(2 ** 20 + 5),
  ];
  writeFileSync(path, content);
  const sourceId = createHash("sha256").update(content).digest("hex");
  for (const given of [path, content, createReadStream(path)]) {
    const uploaded = await client.uploadSource(given, { mediaType: "image/png" });
    assert.deepEqual(uploaded, { sourceId, sizeBytes: content.length });
  }
  const source = await client.source(sourceId);
  assert.deepEqual([source.name, source.mediaType], ["a.bin", "image/png"]);
  assert.ok(content.equals(await client.readSource(sourceId)));
  assert.deepEqual(await client.downloadSource(sourceId, copy), source);
  assert.ok(content.equals(readFileSync(copy)));

  const empty = await client.uploadSource(new Uint8Array());
  assert.equal((await client.sources({ pageSize: 1 }).toArray()).length, 2);
  await assert.rejects(client.downloadSource(empty.sourceId, copy), { reason: "FILE_EXISTS" });
  await assert.rejects(client.downloadSource("0".repeat(64), copy, { overwrite: true }), {
    reason: "SOURCE_NOT_FOUND",
  });
  assert.ok(content.equals(readFileSync(copy)));
  await client.downloadSource(empty.sourceId, copy, { overwrite: true });
  assert.deepEqual([readFileSync(copy).length, readdirSync(folder)], [0, ["a.bin", "b.bin"]]);
  await assert.rejects(client.uploadSource(folder), { reason: "INVALID_FILE" });
  await assert.rejects(client.downloadSource(sourceId, join(folder, "no", "c")), {
    reason: "INVALID_FILE",
  });
});
