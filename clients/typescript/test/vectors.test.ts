/** The golden vectors of tests/vectors. If one fails, mend the code. */

import assert from "node:assert/strict";
import { createHash, createPrivateKey } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { type TestContext, test } from "node:test";
import { equals, fromBinary, fromJson, toBinary } from "@bufbuild/protobuf";
import * as neotoma from "neotoma-client";
import { ObservationSchema } from "neotoma-client/v1/observation_pb";
import { ValueSchema } from "neotoma-client/v1/value_pb";
import { scratchFolder } from "./fixtures.js";

const { Day, Decimal, Double, Key, PreciseDate, Reference, fromValue, toValue } = neotoma;

type Json = ReturnType<typeof JSON.parse>;

function load(file: string): Json {
  const path = new URL(`../../../../tests/vectors/${file}.json`, import.meta.url);
  return JSON.parse(readFileSync(path, "utf8"));
}

function each(file: string, section: string, check: (vector: Json, t: TestContext) => void) {
  const vectors = load(file)[section];
  assert.ok(vectors.length);
  for (const [index, vector] of vectors.entries()) {
    test(`${file}, ${section}: ${vector.name ?? index}`, (t) => check(vector, t));
  }
}

const hex = (bytes: Uint8Array) => Buffer.from(bytes).toString("hex");
const unhex = (text: string) => Buffer.from(text, "hex");

function keyNamed(name: string) {
  const { file } = load("keys").keys.find((key: Json) => key.name === name);
  return new Key(createPrivateKey(file));
}

function loaded(content: string | Buffer, t: TestContext) {
  const path = join(scratchFolder(t), "key.pem");
  writeFileSync(path, content);
  return Key.load(path);
}

const BUILDERS: Record<string, (content: Json) => neotoma.Input> = {
  null: () => null,
  boolean: Boolean,
  text: String,
  integer: (text) => (Number.isSafeInteger(Number(text)) ? Number(text) : BigInt(text)),
  double: (text) => (Number.isInteger(Number(text)) ? new Double(Number(text)) : Number(text)),
  decimal: (text) => new Decimal(text),
  date: (text) => new Day(text),
  timestamp: (text) => {
    const microseconds = /\.\d{3}(\d{3})/.exec(text)?.[1];
    return microseconds
      ? new PreciseDate(Date.parse(text), Number(microseconds) * 1000)
      : new Date(text);
  },
  reference: (text) => new Reference(text),
  list: (elements) => elements.map(built),
  map: (entries) =>
    Object.fromEntries(Object.entries(entries).map(([key, entry]) => [key, built(entry)])),
};

function built(native: Json): neotoma.Input {
  const [kind = ""] = Object.keys(native);
  const builder = BUILDERS[kind];
  assert.ok(builder);
  return builder(native[kind]);
}

each("keys", "keys", (vector, t) => {
  const path = join(scratchFolder(t), "saved.pem");
  const key = loaded(vector.file, t);
  key.save(path);
  assert.equal(hex(key.publicKey), vector.public_key);
  assert.equal(readFileSync(path, "utf8"), vector.file);
  const fromPowerShell = loaded(Buffer.from(`\ufeff${vector.file}`, "utf16le"), t);
  assert.equal(hex(fromPowerShell.publicKey), vector.public_key);
});

each("keys", "signatures", ({ key, message, signature }) => {
  assert.equal(hex(keyNamed(key).sign(unhex(message))), signature);
});

each("keys", "files", (vector, t) => {
  assert.equal(hex(loaded(vector.file, t).publicKey), vector.public_key);
});

each("keys", "refused_files", ({ file }, t) => {
  assert.throws(() => loaded(file, t), { reason: "KEY_FILE", message: /key\.pem is not/ });
});

each("tokens", "made", (vector, t) => {
  const { now, instance_id } = load("tokens");
  t.mock.method(Date, "now", () => now * 1000);
  const token = neotoma.bearerToken(keyNamed(vector.key), instance_id, vector.lifetime_seconds);
  assert.equal(token, vector.token);
});

each("writes", "accepted", (vector) => {
  const key = keyNamed("writer");
  const input = unhex(vector.signing_input);
  assert.equal(hex(key.sign(input)), vector.signature);
  assert.equal(createHash("sha256").update(input).digest("hex"), vector.write_id);
  if (!vector.usual_encoding) return;
  const bodies = vector.decoded.map((decoded: Json) =>
    toBinary(ObservationSchema, fromJson(ObservationSchema, decoded)),
  );
  const us = vector.written_at_us;
  const signed = neotoma.signWrite(key, bodies, {
    instanceId: load("writes").instance_id,
    space: vector.space,
    idempotencyKey: vector.idempotency_key,
    writtenAt: {
      $typeName: "google.protobuf.Timestamp",
      seconds: BigInt(us) / 1_000_000n,
      nanos: (us % 1e6) * 1000,
    },
  });
  assert.deepEqual(signed.observations.map(hex), vector.observations);
  assert.deepEqual([hex(signed.header), hex(signed.signature)], [vector.header, vector.signature]);
});

each("values", "accepted", (vector) => {
  const native = built(vector.native);
  const value = fromBinary(ValueSchema, unhex(vector.encoded));
  assert.ok(equals(ValueSchema, value, fromJson(ValueSchema, vector.value)));
  assert.deepEqual(fromBinary(ValueSchema, toBinary(ValueSchema, toValue(native))), value);
  // A whole double reads as a plain number wherever that could be written back.
  const isPlain = native instanceof Double && Number.isSafeInteger(native.value);
  assert.deepEqual(fromValue(value), isPlain ? native.value : native);
});

each("values", "refused", ({ native, reason }) => {
  assert.throws(() => toValue(built(native)), { name: "NeotomaError", reason });
});
