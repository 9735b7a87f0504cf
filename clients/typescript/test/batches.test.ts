/** Writes that overlap. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { freshName, open, Relay, take } from "./fixtures.js";

const NUMBERS = [...Array(40).keys()];

test("overlapping writes each get their own reply or error", async (t) => {
  const [client, type] = [open(t), freshName()];
  const nameless = () => client.store(type, { n: 1 }).catch((error) => error);
  const alone = await nameless();
  const [, refused, ...stored] = await Promise.all([
    nameless(),
    nameless(),
    ...NUMBERS.map((n) => client.store(type, { [`f${n}`]: n }, { key: `${n}` })),
  ]);
  assert.deepEqual(refused, alone);
  assert.deepEqual(
    stored.map(({ results, replayed }) => [results[0]?.applied, replayed]),
    NUMBERS.map((n) => [[`f${n}`], false]),
  );
});

test("each keeps its own deadline and signal, and a lost reply stores none twice", async (t) => {
  const [relay, owner, type] = [await Relay.start(t), open(t), freshName()];
  const client = open(t, { address: relay.address });
  await client.info();
  const watch = await owner.watch({ types: [type] });
  const store = (key: string, options = {}) => client.store(type, { n: 1 }, { key, ...options });
  relay.isDeaf = true;
  const patient = ["a", "b", "c"].map((key) => store(key));
  await Promise.all([
    assert.rejects(store("d", { timeoutMs: 50 }), { reason: "TIMED_OUT" }),
    assert.rejects(store("e", { signal: AbortSignal.timeout(50) }), { name: "TimeoutError" }),
    take(watch, 3),
  ]);
  relay.cut();
  for (const { results, entityId } of await Promise.all(patient)) {
    assert.equal(results[0]?.created, true);
    assert.equal((await owner.get(entityId)).version, results[0]?.position);
  }
});
