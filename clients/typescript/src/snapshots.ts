/** Reading snapshots. However the server pages them, the caller gets each one whole. */

import { create, type MessageInitShape, merge } from "@bufbuild/protobuf";
import { checkedInteger, checkedTexts, checkOptions } from "./checks.js";
import type { CallOptions, Connection } from "./connection.js";
import { EntityService, type GetEntityRequestSchema } from "./gen/neotoma/v1/entity_service_pb.js";
import * as wire from "./gen/neotoma/v1/snapshot_pb.js";
import { ValueSchema } from "./gen/neotoma/v1/value_pb.js";
import { MAX_PAGE_SIZE } from "./limits.js";
import { type Provenance, provenanceOf } from "./provenance.js";
import { stubOf } from "./stubs.js";
import { type FieldValue, fromValue, sortedEntries, toTimestamp } from "./values.js";

/** One observation's value for a field, or for one key of a map field. */
export interface Claim {
  value: FieldValue;
  provenance: Provenance;
  mapKey: string | undefined;
}

export interface Snapshot {
  entityId: string;
  type: string;
  version: bigint;
  keys: string[];
  deleted: boolean;
  /** The entities that have been merged into this one. */
  mergedIds: string[];
  /** A cleared field is null here, and keeps its provenance. */
  fields: Record<string, FieldValue>;
  provenance: Record<string, Provenance>;
  /** Only the fields in conflict: the winner, then the other standing claims. */
  conflicts: Record<string, Claim[]>;
  undeclared: string[];
  violations: Record<string, string>;
  /** Guests submitted it, and all that is merged into it. Anybody may have said this. */
  byGuest: boolean;
}

/** Default: now. */
export interface Moment {
  /** What this instance knew at a position or a time. */
  knownAt?: bigint | number | Date;
  /** What had been observed by then. */
  validAt?: Date;
}

export interface ReadOptions extends Moment, CallOptions {
  /** Only these fields. */
  fields?: readonly string[];
}
export const READ_OPTIONS = ["knownAt", "validAt", "fields", "timeoutMs", "signal"];

export function asOf({ knownAt, validAt }: Moment): wire.AsOf | undefined {
  if (knownAt === undefined && validAt === undefined) return undefined;
  const moment = create(wire.AsOfSchema);
  if (validAt !== undefined) moment.validAt = toTimestamp(validAt, "validAt");
  if (knownAt instanceof Date) {
    moment.knownAt = { case: "knownAtTime", value: toTimestamp(knownAt, "knownAt") };
  } else if (knownAt !== undefined) {
    const value = checkedInteger(knownAt, "knownAt", 0n, 2n ** 63n - 1n);
    moment.knownAt = { case: "knownAtPosition", value };
  }
  return moment;
}

type Request = MessageInitShape<typeof GetEntityRequestSchema>;

export async function readWhole(connection: Connection, request: Request, options: CallOptions) {
  return completed(connection, await readPage(connection, request, options), options);
}

export async function getMany(
  connection: Connection,
  entityIds: readonly string[],
  options: ReadOptions,
): Promise<Map<string, Snapshot>> {
  checkOptions(options, READ_OPTIONS);
  const request = { asOf: asOf(options), fields: checkedTexts(options.fields, "fields") };
  const wanted = [...new Set(checkedTexts(entityIds, "entityIds"))];
  const { batchGetEntities } = stubOf(connection, EntityService);
  const found = new Map<string, Snapshot>();
  while (wanted.length) {
    const asked = wanted.splice(0, MAX_PAGE_SIZE);
    const reply = await batchGetEntities({ ...request, entityIds: asked }, options);
    const unanswered = new Set([...reply.missingIds, ...reply.remainingIds]);
    const answered = asked.filter((id) => !unanswered.has(id));
    for await (const snapshot of wholeSnapshots(connection, reply.snapshots, options)) {
      found.set(answered.shift() ?? snapshot.entityId, snapshot);
    }
    wanted.unshift(...reply.remainingIds);
  }
  return found;
}

export async function* wholeSnapshots(
  connection: Connection,
  firstPages: wire.Snapshot[],
  options: CallOptions,
): AsyncGenerator<Snapshot, void> {
  for (const page of firstPages) yield snapshotOf(await completed(connection, page, options));
}

/** Joins a snapshot's pages, which are all of one version. */
export async function completed(
  connection: Connection,
  snapshot: wire.Snapshot,
  options: CallOptions,
) {
  while (snapshot.nextPageToken) {
    const request = { entityId: snapshot.entityId, pageToken: snapshot.nextPageToken };
    const page = await readPage(connection, request, options);
    snapshot.fields = joined(snapshot.fields, page.fields);
    snapshot.keys = snapshot.keys.concat(page.keys);
    snapshot.mergedIds = snapshot.mergedIds.concat(page.mergedIds);
    snapshot.nextPageToken = page.nextPageToken;
  }
  return snapshot;
}

export function snapshotOf(message: wire.Snapshot): Snapshot {
  const fields = sortedEntries(message.fields);
  const byField = <T>(part: (field: wire.Field) => T | undefined): Record<string, T> =>
    Object.fromEntries(
      fields.flatMap(([name, field]) => {
        const found = part(field);
        return found === undefined ? [] : [[name, found]];
      }),
    );
  return {
    entityId: message.entityId,
    type: message.entityType,
    version: message.version,
    keys: [...new Set(message.keys)],
    deleted: message.deleted,
    mergedIds: [...new Set(message.mergedIds)],
    fields: byField(({ value }) => value && fromValue(value)),
    provenance: byField(({ provenance }) => provenance && provenanceOf(provenance)),
    conflicts: byField(({ conflicts }) => (conflicts.length ? conflicts.map(claimOf) : undefined)),
    undeclared: fields.filter(([, field]) => field.undeclared).map(([name]) => name),
    violations: byField(({ violation }) => violation || undefined),
    byGuest: message.byGuest,
  };
}

function claimOf({ value, provenance, mapKey }: wire.Claim): Claim {
  return {
    value: fromValue(value ?? create(ValueSchema)),
    provenance: provenanceOf(provenance),
    mapKey,
  };
}

async function readPage(connection: Connection, request: Request, options: CallOptions) {
  const placed = { ...request, space: connection.session.space };
  const { snapshot } = await connection.unary(EntityService.method.getEntity, placed, options);
  return snapshot ?? create(wire.SnapshotSchema);
}

/** A field that is too large for one page goes on in the next. */
function joined(before: Record<string, wire.Field>, more: Record<string, wire.Field>) {
  const all = new Map(Object.entries(before));
  for (const [name, field] of Object.entries(more)) {
    const earlier = all.get(name);
    if (earlier) merge(wire.FieldSchema, earlier, field);
    else all.set(name, field);
  }
  return Object.fromEntries(all);
}
