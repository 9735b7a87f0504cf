/** Retries, deadlines, tokens and watches, over a connection that fails. */

import assert from "node:assert/strict";
import { getEventListeners } from "node:events";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { type Client, facts, type NeotomaError } from "neotoma-client";
import { KeyStatus } from "neotoma-client/v1/access_pb";
import { AccessService } from "neotoma-client/v1/access_service_pb";
import { EventService } from "neotoma-client/v1/event_service_pb";
import { freshName, open, Relay, register, scratchFolder, take } from "./fixtures.js";

test("a write whose reply is lost is sent again, and stored once", async (t) => {
  const [relay, owner, type] = [await Relay.start(t), open(t), freshName()];
  const client = open(t, { address: relay.address });
  await client.info();
  const watch = await owner.watch({ types: [type] });
  relay.isDeaf = true;
  const storing = client.store(type, { n: 1 }, { new: true });
  const [event] = await take(watch, 1);
  relay.cut();
  const { replayed, observationId } = await storing;
  assert.deepEqual([replayed, observationId], [true, event?.observationId]);
});

test("a call to a silent server ends at its deadline, its signal or the client's close", async (t) => {
  const [relay, type] = [await Relay.start(t), freshName()];
  const client = open(t, { address: relay.address });
  const { entityId } = await client.store(type, { n: 1 }, { key: "a" });
  relay.isDeaf = true;
  await assert.rejects(client.store(type, { n: 2 }, { entityId, timeoutMs: 50 }), {
    reason: "TIMED_OUT",
    message: /may or may not have been stored/,
  });
  await assert.rejects(client.watch({ timeoutMs: 50 }), { reason: "TIMED_OUT" });
  await assert.rejects(client.get(entityId, { signal: AbortSignal.timeout(50) }), {
    name: "TimeoutError",
  });
  const reading = client.get(entityId);
  await sleep(20);
  client.close();
  await assert.rejects(reading, { reason: "CLOSED" });
  await assert.rejects(client.get(entityId), { reason: "CLOSED" });
});

test("a source that is damaged on its way is not handed over", async (t) => {
  const [relay, folder, word] = [await Relay.start(t), scratchFolder(t), freshName()];
  const client = open(t, { address: relay.address });
  const { sourceId } = await client.uploadSource(Buffer.from(word));
  relay.alter = (chunk) =>
    Buffer.from(chunk.toString("latin1").replace(word, word.toUpperCase()), "latin1");
  const refusal = { reason: "HASH_MISMATCH" };
  await assert.rejects(client.readSource(sourceId), refusal);
  await assert.rejects(client.downloadSource(sourceId, join(folder, "copy")), refusal);
  assert.deepEqual(readdirSync(folder), []);
});

test("a key that is limited to short tokens works", async (t) => {
  const type = freshName();
  const client = open(t, { key: await register(open(t), type, 60) });
  assert.equal((await client.stub(AccessService).whoAmI({})).agent?.name, type);
});

test("a token is reused, and renewed when it has aged", async (t) => {
  const type = freshName();
  const key = await register(open(t), type);
  const sign = t.mock.method(key, "sign");
  const { whoAmI } = open(t, { key }).stub(AccessService);
  await whoAmI({});
  await whoAmI({});
  assert.equal(sign.mock.callCount(), 1);
  const later = Date.now() + 900_000;
  t.mock.method(Date, "now", () => later);
  await whoAmI({});
  assert.equal(sign.mock.callCount(), 2);
});

test("a watch outlasts cut connections, with nothing missed or repeated", async (t) => {
  const [relay, owner, type] = [await Relay.start(t), open(t), freshName()];
  const retries: NeotomaError[] = [];
  const onRetry = (error: NeotomaError) => retries.push(error);
  const watch = await open(t, { address: relay.address }).watch({ types: [type], onRetry });
  const hearing = take(watch, 12);
  const written = [];
  for (let round = 0; round < 4; round++) {
    relay.isDeaf = round % 2 === 0;
    const { results } = await owner.write([1, 2, 3].map((n) => facts(type, { n }, { new: true })));
    written.push(...results.map(({ observationId }) => observationId));
    relay.cut();
    await sleep(80);
  }
  assert.deepEqual(
    (await hearing).map(({ observationId }) => observationId),
    written,
  );
  assert.equal(retries[0]?.reason, "UNREACHABLE");
});

test("a watch's cursor resumes in the middle of a write", async (t) => {
  const [client, type] = [open(t), freshName()];
  const watch = await client.watch({ types: [type] });
  const { results } = await client.write([1, 2, 3].map((n) => facts(type, { n }, { new: true })));
  const [first] = await take(watch, 1);
  assert.deepEqual([first?.kind, first?.tier, first?.fieldsChanged], ["facts", "SIGNED", ["n"]]);
  const rest = await take(await client.watch({ types: [type], start: watch.cursor }), 2);
  assert.deepEqual(
    [first, ...rest].map((event) => event?.entityId),
    results.map(({ entityId }) => entityId),
  );
  await assert.rejects(client.watch({ start: "nonsense" }), { reason: "INVALID_CURSOR" });
});

async function untilNobodyWatches(owner: Client, name: string) {
  for (;;) {
    const { subscriptions } = await owner.stub(EventService).listSubscriptions({ pageSize: 1000 });
    if (subscriptions.find((found) => found.name === name)?.connectionCount === 0) return;
    await sleep(20);
  }
}

test("however a watch is ended, the server's stream ends", { timeout: 30_000 }, async (t) => {
  const [client, subscription] = [open(t), freshName()];
  const scope = { entityTypes: [subscription] };
  await client.stub(EventService).createSubscription({ name: subscription, scope });
  await client.store(subscription, { n: 1 }, { new: true });

  const stop = new AbortController();
  const { signal } = stop;
  await take(await client.watch({ subscription, signal }), 1);
  assert.equal(getEventListeners(signal, "abort").length, 0);
  (await client.watch({ subscription })).close();

  const other = open(t);
  const closed = await client.watch({ subscription, start: "now" });
  const endings = Promise.all([
    take(closed, 1),
    take(await other.watch({ subscription, start: "now" }), 1),
    take(await client.watch({ subscription, start: "now", signal }), 1).catch((error) => error),
  ]);
  closed.close();
  other.close();
  stop.abort("enough");
  assert.deepEqual(await endings, [[], [], "enough"]);
  await untilNobodyWatches(client, subscription);
});

test("a watch ends with an error when its key is revoked", async (t) => {
  const [owner, name] = [open(t), freshName()];
  const watch = await open(t, { key: await register(owner, name) }).watch({ types: [name] });
  await owner.stub(AccessService).setKeyStatus({ name, status: KeyStatus.REVOKED });
  await assert.rejects(take(watch, 1), { reason: "KEY_REVOKED" });
});
