/** Bad input is refused, with its cause, before anything is signed. */

import assert from "node:assert/strict";
import { mkdirSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { Client, facts, type Input, Key, link } from "neotoma-client";
import { freshName, open, scratchFolder } from "./fixtures.js";

const cycle: Input[] = [];
cycle.push(cycle);

const BAD_VALUES: [string, unknown, RegExp][] = [
  ["an unsafe number", 2 ** 53, /not a safe integer.*bigint/],
  ["an unsafe number within a map", { n: [-1e21] }, /not a safe integer/],
  ["undefined", undefined, /clear it with null/],
  ["a hole in an array", new Array(1), /undefined/],
  ["a function", () => 1, /type function/],
  ["a symbol", Symbol("a"), /type symbol/],
  ["bytes", Buffer.from("a"), /type Buffer/],
  ["an instance of a class", new URL("https://example.com"), /type URL/],
  ["a promise", Promise.resolve(1), /type Promise/],
  ["an invalid Date", new Date("soon"), /Date is invalid/],
  ["a lone surrogate", "\ud83d", /not valid Unicode/],
  ["a Map with a number as a key", new Map([[1, 2]]), /Expected text, not number/],
  ["a cycle", cycle, /Nested more than 24/],
  ["a value over 1 MiB", "a".repeat(2 ** 20 + 100), /limit is 1 MiB/],
];

for (const [name, value, says] of BAD_VALUES) {
  test(name, async (t) => {
    const key = Key.generate();
    const sign = t.mock.method(key, "sign");
    const stored = open(t, { key }).store("note", { odd: value as Input }, { key: "a" });
    await assert.rejects(stored, { code: "INVALID_ARGUMENT", message: says });
    await assert.rejects(stored, { message: /^fields\.odd: / });
    assert.equal(sign.mock.callCount(), 0);
  });
}

test("a write that is too large", async (t) => {
  const client = open(t);
  const many = (count: number, body: string) =>
    Array(count).fill(facts("note", { body }, { new: true }));
  await assert.rejects(client.write(many(1001, "")), { message: /1001 observations.*Split it/ });
  await assert.rejects(client.write(many(4, "a".repeat(1e6))), { message: /bytes.*Split it/ });
});

test("bad options", async (t) => {
  const client = open(t);
  const refused: [object, RegExp][] = [
    [{ key: "a", dryrun: true }, /^dryrun: No such option/],
    [{ key: "a", dryRun: "no" }, /^dryRun: Expected true or false/],
    [{ key: "a", new: true }, /one way only/],
    [{ key: 17 }, /^key: Expected text/],
    [{ key: "a", expectedVersion: 1.5 }, /^expectedVersion: /],
    [{ key: "a", observedAt: "2026-05-01" }, /^observedAt: Expected a Date/],
    [{ key: "a", timeoutMs: 0 }, /^timeoutMs: /],
  ];
  for (const [options, message] of refused) {
    await assert.rejects(client.store("note", { n: 1 }, options), { message });
  }
  await assert.rejects(client.watch({ kinds: ["fact" as "facts"] }), { message: /^kinds: "fact"/ });
  assert.throws(() => client.list("note", { where: [["n", "==" as "=", 1]] }), /where\[0\]/);
  assert.throws(() => new Client({ address: "http://127.0.0.1:1" }), /HOST:PORT/);
});

test("bad arguments to the other calls", async (t) => {
  const client = open(t);
  const id = `task_${"a".repeat(32)}`;
  const refused: [() => unknown, RegExp][] = [
    [() => client.link("ada", "knows", id), /^entityId: "ada" is not an entity's ID/],
    [() => client.delete(id, { dryrun: true } as never), /^dryrun: No such option/],
    [() => client.delete(id, { basedOn: [] } as never), /^basedOn: No such option/],
    [() => client.write([link(facts("task", {}), "blocks", id)]), /does not come earlier/],
    [() => client.links(id, { direction: "out" as never }), /^direction: "out" is not one of/],
    [() => client.history(""), /^entityId: It is empty/],
    [() => client.changes({ sourceId: "" }), /^sourceId: It is empty/],
    [() => client.lookup(7 as never), /^identifier: Expected an object/],
    [() => client.search("a", { mode: "fuzzy" as never }), /"fuzzy" is not one of keyword, /],
    [() => client.search("a", { types: "task" as never }), /^types: Expected an array/],
    [() => client.recall("a", { maxTokens: 5 }), /^maxTokens: .* 100 to 20000/],
    [() => client.send("Hi", {}), /Name a recipient/],
    [() => client.send("Hi", { to: ["a b"] }), /not an agent's name/],
    [() => client.send("Hi", { conversation: id }), /not the ID of a conversation/],
    [() => client.send("Hi", { about: id, replyTo: id }), /only one of/],
    [() => client.messages({} as never), /Name the thread in one way/],
    [() => client.watch({ cursorFile: true }), /Only a subscription has a file/],
    [() => client.uploadSource(7 as never), /Expected a path, bytes or a stream.*not number/],
    [() => client.uploadSource("Some words."), /^"Some words.": ENOENT/],
  ];
  for (const [call, message] of refused) {
    await assert.rejects(async () => call(), { code: "INVALID_ARGUMENT", message });
  }
});

test("a missing or damaged key file", async (t) => {
  const key = join(scratchFolder(t), "agent.pem");
  const store = () => open(t, { key }).store("note", { n: 1 }, { key: "a" });
  await assert.rejects(store(), { reason: "KEY_FILE", message: /Cannot read.*agent\.pem/ });
  writeFileSync(key, "ssh-ed25519 AAAA");
  await assert.rejects(store(), { reason: "KEY_FILE", message: /agent\.pem is not/ });
});

test("a saved key is private, and is never replaced", (t) => {
  const path = join(scratchFolder(t), "keys", "agent.pem");
  const key = Key.generate();
  key.save(path);
  assert.throws(() => Key.generate().save(path), { reason: "KEY_FILE" });
  assert.deepEqual(Key.load(path).publicKey, key.publicKey);
  assert.equal(statSync(path).mode & 0o777, 0o600);
});

test("another instance than the pinned or the required one", async (t) => {
  const dataDir = scratchFolder(t);
  const pin = join(dataDir, "pins", encodeURIComponent(process.env.NEOTOMA_ADDRESS ?? ""));
  mkdirSync(dirname(pin));
  writeFileSync(pin, `${"0".repeat(32)}\n`);
  const key = Key.generate();
  const sign = t.mock.method(key, "sign");
  for (const options of [{ dataDir }, { instanceId: "0".repeat(32) }]) {
    const client = open(t, { key, ...options });
    const refusal = { reason: "INSTANCE_CHANGED", message: /, not 0{32}\./ };
    await assert.rejects(client.store(freshName(), { n: 1 }, { key: "a" }), refusal);
    await assert.rejects(client.watch(), refusal);
  }
  assert.equal(sign.mock.callCount(), 0);
});
