/** Signing and sending writes. */

import { createHash, randomBytes } from "node:crypto";
import { create, type MessageInitShape, toBinary } from "@bufbuild/protobuf";
import type { Timestamp } from "@bufbuild/protobuf/wkt";
import { checkedText } from "./checks.js";
import { microsecondsOf, nowUs, timestampAt } from "./clock.js";
import { CALL_OPTIONS, type CallOptions, type Connection } from "./connection.js";
import { type ClaimOptions, checkValueSizes, Draft, draftOf } from "./drafts.js";
import { hasReason, invalid, messageOf } from "./errors.js";
import { type Observation, ObservationSchema } from "./gen/neotoma/v1/observation_pb.js";
import type { Field } from "./gen/neotoma/v1/snapshot_pb.js";
import type { Value } from "./gen/neotoma/v1/value_pb.js";
import {
  type ObservationResult,
  type WriteResponse,
  WriteService,
} from "./gen/neotoma/v1/write_service_pb.js";
import type { Key } from "./keys.js";
import {
  MAX_NAME_BYTES,
  MAX_SELECTED_FIELDS,
  MAX_WRITE_BYTES,
  MAX_WRITE_OBSERVATIONS,
} from "./limits.js";
import { formatVersionOf, signWrite } from "./signing.js";
import { readWhole } from "./snapshots.js";
import { type Fields, sortedEntries } from "./values.js";

const SALT_BYTES = 16;
// A schema patch replies once it has been applied to every entity of its type.
const SCHEMA_EXTRA_MS = 3_600_000;

/** What `facts` gives, or an observation of any kind as the protos describe it. */
export type Statement = Draft | MessageInitShape<typeof ObservationSchema>;

export interface WriteOptions extends CallOptions {
  /** The same key with the same content gives the first reply again, from any process. */
  idempotencyKey?: string;
  /** Say what the write would do, leaving no trace. */
  dryRun?: boolean;
}
export const WRITE_OPTIONS = ["idempotencyKey", "dryRun", ...CALL_OPTIONS];

export type UpdateOptions = ClaimOptions & Omit<WriteOptions, "idempotencyKey">;

/** The server's reply, and the IDs of its first result. */
export type WriteResult = WriteResponse & Pick<ObservationResult, "entityId" | "observationId">;

export async function write(
  connection: Connection,
  statements: readonly Statement[],
  options: WriteOptions,
): Promise<WriteResult> {
  const { session } = connection;
  const { dryRun = false, signal } = options;
  if (typeof dryRun !== "boolean") throw invalid("dryRun", "Expected true or false.");
  const idempotencyKey = checkedText(options.idempotencyKey ?? "", "idempotencyKey");
  const drafts = checkedDrafts(statements);
  if (!session.instanceId) await connection.identify(options);
  const { key, instanceId, space } = session;
  const bodies = encoded(drafts, key, idempotencyKey);
  const formatVersion = formatVersionOf(drafts.map((draft) => draft.observation));
  const signed = signWrite(key, bodies, { instanceId, space, idempotencyKey, formatVersion });

  const patchesSchema = drafts.some((draft) => draft.observation.statement.case === "schema");
  const timeoutMs =
    options.timeoutMs ?? connection.timeoutMs + (patchesSchema ? SCHEMA_EXTRA_MS : 0);
  try {
    const request = { space, dryRun, write: { case: "signed", value: signed } } as const;
    const response = await (dryRun || patchesSchema
      ? connection.unary(WriteService.method.write, request, { timeoutMs, signal })
      : connection.write(signed, { timeoutMs, signal }));
    const { entityId = "", observationId = "" } = response.results[0] ?? {};
    return Object.assign(response, { entityId, observationId });
  } catch (error) {
    if (hasReason(error, "UNREACHABLE", "TIMED_OUT") && !dryRun) {
      error.message += " The write may or may not have been stored.";
    }
    throw error;
  }
}

/** Reads an entity, then writes in place of the claims that were read. */
export async function writeOver(
  connection: Connection,
  kind: "facts" | "correction",
  entityId: string,
  fields: Fields,
  options: UpdateOptions,
): Promise<WriteResult> {
  const draft = draftOf(kind, "", fields, {
    ...options,
    entityId: checkedText(entityId, "entityId"),
  });
  const { observation } = draft;
  const claimed = observation.statement.case === kind ? observation.statement.value.fields : {};
  const request = { entityId, fields: fieldsToRead(Object.keys(claimed)) };
  const snapshot = await readWhole(connection, request, options);
  const read = new Map(sortedEntries(snapshot.fields));
  observation.entityType = snapshot.entityType;
  supersede(
    observation,
    Object.entries(claimed).flatMap(([name, value]) => replacedBy(kind, value, read.get(name))),
  );
  return write(connection, [draft], options);
}

/** A name that no field can have is left for the write to refuse. */
function fieldsToRead(names: string[]): string[] {
  const fit = names.filter(
    (name) => name && Buffer.byteLength(name) <= MAX_NAME_BYTES && !name.includes("\0"),
  );
  if (fit.length > MAX_SELECTED_FIELDS) return [];
  return fit.length ? fit : ["_"]; // To select none is to select all.
}

interface Replaced {
  observationId: string;
  observedAt?: Timestamp;
}

function replacedBy(statement: "facts" | "correction", { kind }: Value, field?: Field): Replaced[] {
  if (!field) return [];
  if (statement === "correction" && !field.standing.length && field.provenance) {
    return [field.provenance]; // To replace a set, come after its last mention.
  }
  return field.standing.filter(
    ({ mapKey }) =>
      mapKey === undefined || kind.case !== "map" || Object.hasOwn(kind.value.entries, mapKey),
  );
}

/** Makes an observation name those that it replaces, and come after them all. */
function supersede(observation: Observation, replaced: Replaced[]): void {
  observation.supersedes = [...new Set(replaced.map((claim) => claim.observationId))].sort();
  let latestUs = 0n;
  for (const { observedAt } of replaced) {
    const us = observedAt ? microsecondsOf(observedAt) : 0n;
    if (us > latestUs) latestUs = us;
  }
  // Its writer's clock is ahead of ours.
  if (latestUs >= nowUs()) observation.observedAt = timestampAt(latestUs + 1n);
}

function checkedDrafts(statements: readonly Statement[]): Draft[] {
  if (!Array.isArray(statements)) throw invalid("observations", "Expected an array.");
  if (statements.length > MAX_WRITE_OBSERVATIONS) {
    throw tooLarge(`${statements.length} observations`, MAX_WRITE_OBSERVATIONS);
  }
  return Array.from(statements, (given, index) => {
    if (given instanceof Draft) return given;
    if (given?.statement?.case) return new Draft(create(ObservationSchema, given));
    throw invalid(`observations[${index}]`, "Make it with facts(), or give it a `statement`.");
  });
}

/** The drafts stay as they are, to be written again. */
function encoded(drafts: Draft[], key: Key, idempotencyKey: string): Uint8Array[] {
  const salts = randomBytes(SALT_BYTES * drafts.length);
  let totalBytes = 0;
  return drafts.map(({ observation, needsNewKey }, index) => {
    const placed = {
      ...observation,
      salt: salts.subarray(SALT_BYTES * index, SALT_BYTES * (index + 1)),
    };
    if (needsNewKey) placed.entity = { case: "key", value: newKey(key, idempotencyKey, index) };
    let body: Uint8Array;
    try {
      body = toBinary(ObservationSchema, placed);
    } catch (error) {
      throw invalid(`observations[${index}]`, messageOf(error));
    }
    checkValueSizes(observation, body.length);
    totalBytes += body.length;
    if (totalBytes > MAX_WRITE_BYTES)
      throw tooLarge(`${totalBytes} bytes or more`, MAX_WRITE_BYTES);
    return body;
  });
}

/** Under an idempotency key, a retry mints the same key in any client, and so is a replay. */
function newKey(key: Key, idempotencyKey: string, index: number): string {
  return createHash("sha256")
    .update("neotoma.new.v1\n")
    .update(key.publicKey)
    .update(`${index}\n`)
    .update(idempotencyKey || randomBytes(32))
    .digest("hex")
    .slice(0, 32);
}

function tooLarge(amount: string, limit: number) {
  const description = `The write holds ${amount}; the limit is ${limit}. Split it.`;
  return invalid("observations", description, "LIMIT_EXCEEDED");
}
