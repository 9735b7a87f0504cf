/** Signing and sending writes. */

import { randomBytes } from "node:crypto";
import { clone, create, type MessageInitShape, toBinary } from "@bufbuild/protobuf";
import type { Timestamp } from "@bufbuild/protobuf/wkt";
import { checkedFlag, checkedText } from "./checks.js";
import { microsecondsOf, nowUs, timestampAt } from "./clock.js";
import { CALL_OPTIONS, type CallOptions, type Connection } from "./connection.js";
import { type ClaimOptions, checkValueSizes, Draft, draftOf } from "./drafts.js";
import { hasReason, invalid, messageOf } from "./errors.js";
import {
  CitationSchema,
  type Observation,
  ObservationSchema,
} from "./gen/neotoma/v1/observation_pb.js";
import type { Field } from "./gen/neotoma/v1/snapshot_pb.js";
import type { Value } from "./gen/neotoma/v1/value_pb.js";
import {
  type ObservationResult,
  type WriteResponse,
  WriteService,
} from "./gen/neotoma/v1/write_service_pb.js";
import { newKey } from "./identity.js";
import type { Key } from "./keys.js";
import {
  MAX_NAME_BYTES,
  MAX_SELECTED_FIELDS,
  MAX_WRITE_BYTES,
  MAX_WRITE_OBSERVATIONS,
} from "./limits.js";
import { sourceIdOf, storeReason, storeReasonAnew } from "./reasons.js";
import { formatVersionOf, signWrite } from "./signing.js";
import { readWhole } from "./snapshots.js";
import { type Fields, sortedEntries } from "./values.js";

const SALT_BYTES = 16;
// These reply once they have been applied to every entity that they reach.
const SLOW_STATEMENTS = new Set<string | undefined>(["schema", "revert", "unrevert"]);
const SLOW_EXTRA_MS = 3_600_000;

/** A draft from `facts`, `link` and the like, or an observation of any kind as the protos describe it. */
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
  const { timeoutMs, signal } = options;
  const dryRun = checkedFlag(options.dryRun, "dryRun");
  const idempotencyKey = checkedText(options.idempotencyKey ?? "", "idempotencyKey");
  const drafts = checkedDrafts(statements);
  if (!connection.session.instanceId) await connection.identify(options);
  const observations = placed(drafts, connection.session.key, idempotencyKey);
  const sending = { idempotencyKey, dryRun, timeoutMs, signal };
  return dryRun || !drafts.some((draft) => draft.ties.reason)
    ? send(connection, observations, sending)
    : sendWithReasons(connection, drafts, observations, sending);
}

type Sending = CallOptions & { idempotencyKey: string; dryRun: boolean };

/** Stores each reason as a source first, for its observations to cite. */
async function sendWithReasons(
  connection: Connection,
  drafts: Draft[],
  observations: Observation[],
  options: Sending,
): Promise<WriteResult> {
  const { idempotencyKey } = options;
  const cite = (reason: string, sourceId: string) => {
    const citing = observations.filter((_, index) => drafts[index]?.ties.reason === reason);
    for (const observation of citing) observation.source = create(CitationSchema, { sourceId });
  };
  // A write that would be refused must not leave its reasons behind. A retry under an idempotency
  // key is not tried out, since its first attempt may have changed the answer.
  if (!idempotencyKey) await send(connection, observations, { ...options, dryRun: true });
  const erased: string[] = [];
  for (const reason of new Set(drafts.flatMap((draft) => draft.ties.reason || []))) {
    cite(reason, sourceIdOf(reason));
    if (!(await storeReason(connection, reason, options))) erased.push(reason);
  }
  if (erased.length && idempotencyKey) {
    // If this repeats the write whose reason was erased, it must not bring that back.
    try {
      return await send(connection, observations, options);
    } catch (error) {
      if (!hasReason(error, "SOURCE_NOT_FOUND", "IDEMPOTENCY_KEY_REUSED")) throw error;
    }
  }
  for (const reason of erased) {
    cite(reason, await storeReasonAnew(connection, reason, idempotencyKey, options));
  }
  return send(connection, observations, options);
}

async function send(
  connection: Connection,
  observations: Observation[],
  options: Sending,
): Promise<WriteResult> {
  const { key, instanceId, space } = connection.session;
  const { idempotencyKey, dryRun, signal } = options;
  const heading = {
    instanceId,
    space,
    idempotencyKey,
    formatVersion: formatVersionOf(observations),
  };
  const signed = signWrite(key, encoded(observations), heading);

  const isSlow = observations.some(({ statement }) => SLOW_STATEMENTS.has(statement.case));
  const timeoutMs = options.timeoutMs ?? connection.timeoutMs + (isSlow ? SLOW_EXTRA_MS : 0);
  try {
    const request = { space, dryRun, write: { case: "signed", value: signed } } as const;
    const response = await (dryRun || isSlow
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
export function fieldsToRead(names: string[]): string[] {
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

export function replacedBy(
  statement: "facts" | "correction",
  { kind }: Value,
  field?: Field,
): Replaced[] {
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
export function supersede(observation: Observation, replaced: Replaced[]): void {
  observation.supersedes = [...new Set(replaced.map((claim) => claim.observationId))].sort();
  let latestUs = 0n;
  for (const { observedAt } of replaced) {
    const us = observedAt ? microsecondsOf(observedAt) : 0n;
    if (us > latestUs) latestUs = us;
  }
  // Its writer's clock is ahead of ours.
  if (latestUs >= nowUs()) observation.observedAt = timestampAt(latestUs + 1n);
}

export function checkedDrafts(statements: readonly Statement[]): Draft[] {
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

/** Fills in what depends on the write. The drafts stay as they are, to be written again. */
function placed(drafts: Draft[], key: Key, idempotencyKey: string): Observation[] {
  return drafts.map(({ observation: drafted, needsNewKey, ties }, index) => {
    const indexOf = (end: Draft) => {
      const found = drafts.slice(0, index).lastIndexOf(end);
      if (found >= 0) return found;
      const description = "It names a draft that does not come earlier in the same write.";
      throw invalid(`observations[${index}]`, description);
    };
    const observation = ties.toEntityOf ? clone(ObservationSchema, drafted) : { ...drafted };
    const { statement } = observation;
    if (needsNewKey)
      observation.entity = { case: "key", value: newKey(key, idempotencyKey, index) };
    if (ties.entityOf) observation.entity = { case: "entityOf", value: indexOf(ties.entityOf) };
    if (ties.toEntityOf && (statement.case === "link" || statement.case === "unlink")) {
      statement.value.to = { case: "toEntityOf", value: indexOf(ties.toEntityOf) };
    }
    return observation;
  });
}

function encoded(observations: Observation[]): Uint8Array[] {
  const salts = randomBytes(SALT_BYTES * observations.length);
  let totalBytes = 0;
  return observations.map((observation, index) => {
    observation.salt = salts.subarray(SALT_BYTES * index, SALT_BYTES * (index + 1));
    let body: Uint8Array;
    try {
      body = toBinary(ObservationSchema, observation);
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

function tooLarge(amount: string, limit: number) {
  const description = `The write holds ${amount}; the limit is ${limit}. Split it.`;
  return invalid("observations", description, "LIMIT_EXCEEDED");
}
