/** Leases and the loop. tests/leases/test_fleet.py kills and freezes workers. */

import assert from "node:assert/strict";
import { once } from "node:events";
import { type TestContext, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { facts, type Handler, link, type WorkOptions } from "neotoma-client";
import { freshName, open, register } from "./fixtures.js";

function setUp(t: TestContext) {
  const [client, type] = [open(t), freshName()];
  const own = { typePrefix: `${type}_` };
  const add = async (key: string, status = "open") =>
    (await client.store(type, { status }, { key })).entityId;
  const workOn = async (status: string, handle: Handler, options: WorkOptions = {}) => {
    const outcomes: [string | undefined, unknown][] = [];
    await client.work(type, handle, {
      ...own,
      where: [{ any: [["status", "=", status]] }],
      count: 1,
      onOutcome: ({ keys }, error) => outcomes.push([keys[0], error]),
      ...options,
    });
    return outcomes;
  };
  const setting =
    (status: string): Handler =>
    ({ entityId }) => [facts(type, { status }, { entityId })];
  return { client, type, own, add, workOn, setting };
}

test("a lease is held until it is released or taken", async (t) => {
  const { client, type, own } = setUp(t);
  const frozen = await client.takeLease("a", { ...own, seconds: 0.1 });
  while (await client.leaseHolder("a", own)) await sleep(20);
  const lease = await client.takeLease("a", own);
  assert.equal((await client.leaseHolder("a", own))?.writer, "owner");
  await assert.rejects(client.takeLease("a", own), { reason: "LEASE_HELD" });
  await assert.rejects(frozen.write([facts(type, {}, { key: "x" })]), { reason: "LEASE_LOST" });
  const stale = facts(type, {}, { key: "x", expectedVersion: 7 });
  await assert.rejects(lease.write([stale]), { reason: "VERSION_MISMATCH" });
  assert.equal(await client.count(type), 0);

  const child = facts(type, { n: 1 }, { new: true });
  const [, written] = await Promise.all([
    lease.renew(),
    lease.write([child, link(child, "part_of", child)]),
  ]);
  assert.deepEqual([written.results.length, written.position], [2, lease.position]);
  await lease.release();
  assert.equal(await client.leaseHolder("a", own), undefined);
  await assert.rejects(lease.renew(), { reason: "LEASE_LOST" });
});

test("a write under a lease outdoes a clock that is ahead", async (t) => {
  const { client, type, own } = setUp(t);
  const observedAt = new Date(Date.now() + 540_000);
  const email = `${type}@example.com`;
  const { entityId } = await client.store("contact", { email, city: "Rome" }, { observedAt });
  await (await client.takeLease("a", own)).write([facts("contact", { email, city: "Oslo" })]);
  assert.equal((await client.get(entityId)).fields.city, "Oslo");
});

test("bad options, a missing grant and a type of another shape are refused", async (t) => {
  const { client, type, own } = setUp(t);
  await assert.rejects(client.takeLease("a", { ...own, seconds: 0 }), /seconds/);
  const stranger = open(t, { key: await register(client, freshName()) });
  await assert.rejects(stranger.leaseHolder("a"), /lacks the grant read:lease/);
  await assert.rejects(
    stranger.work("task", () => {}),
    /lacks the grant read:task/,
  );
  await client.store(`${type}_lease`, { rent: 900 }, { key: "flat" });
  await assert.rejects(client.takeLease("a", own), { reason: "TYPE_IN_USE" });
});

test("a finished entity is taken again only once its condition's field is written", async (t) => {
  const { add, workOn, setting } = setUp(t);
  await add("a");
  assert.deepEqual(await workOn("open", setting("open")), [["a", undefined]]);
  const [outcomes] = await Promise.all([workOn("open", () => {}), sleep(200).then(() => add("b"))]);
  assert.deepEqual(outcomes, [["b", undefined]]);
  await add("a");
  assert.deepEqual(await workOn("open", setting("built")), [["a", undefined]]);
  assert.deepEqual(await workOn("built", setting("shipped")), [["a", undefined]]);
});

test("a failure rests, and is tried again", async (t) => {
  const { client, own, add, workOn } = setUp(t);
  await add("a");
  const failure = new Error("No.");
  const outcomes = await workOn("open", (_, { attempts }) => {
    if (attempts === 1) throw failure;
  });
  assert.deepEqual(outcomes, [
    ["a", failure],
    ["a", undefined],
  ]);
  const log = await client
    .changes({ types: [`${own.typePrefix}lease`], kinds: ["facts"] })
    .toArray();
  assert.deepEqual(
    log.map(({ fields }) => fields.seconds),
    [30, 1, 30, 0],
  );
});

test("the lease is renewed, and stopping releases it with nothing stored", async (t) => {
  const { client, own, add, workOn, setting } = setUp(t);
  const [task, stopping] = [await add("a"), new AbortController()];
  const handle: Handler = async (entity, lease, signal) => {
    for (const takenAt = lease.position; lease.position === takenAt; ) await sleep(20);
    await Promise.all([once(signal, "abort"), stopping.abort()]);
    return setting("done")(entity, lease, signal);
  };
  const options = { seconds: 1, signal: stopping.signal };
  await assert.rejects(workOn("open", handle, options), { name: "AbortError" });
  assert.equal((await client.get(task)).fields.status, "open");
  await client.takeLease(task, own);
});
