/**
 * Leases: the right to work on something, which passes on when its holder stops renewing it.
 *
 * Every write under a lease also writes the lease at the version that its holder knows. That renews
 * it, and is refused once another has taken it. This machine's clock decides and orders nothing.
 * docs/leases.md has the protocol.
 */

import { hostname } from "node:os";
import { clone } from "@bufbuild/protobuf";
import { checkedText, checkOptions } from "./checks.js";
import { microsecondsOf, timestampAt } from "./clock.js";
import { CALL_OPTIONS, type CallOptions, type Connection } from "./connection.js";
import { Draft, facts } from "./drafts.js";
import { excerpt, hasReason, invalid, NeotomaError } from "./errors.js";
import { Action } from "./gen/neotoma/v1/access_pb.js";
import { AccessService } from "./gen/neotoma/v1/access_service_pb.js";
import { InstanceService } from "./gen/neotoma/v1/instance_service_pb.js";
import { type Observation, ObservationSchema } from "./gen/neotoma/v1/observation_pb.js";
import { FieldType, Strategy } from "./gen/neotoma/v1/schema_pb.js";
import { SchemaService } from "./gen/neotoma/v1/schema_service_pb.js";
import { WriteService } from "./gen/neotoma/v1/write_service_pb.js";
import { observation as readObservation } from "./history.js";
import { entityIdByKey } from "./identity.js";
import { list } from "./queries.js";
import { asOf, type ReadOptions, readWhole, type Snapshot, snapshotOf } from "./snapshots.js";
import { stubOf } from "./stubs.js";
import { type Input, sortedEntries, toValue } from "./values.js";
import {
  checkedDrafts,
  fieldsToRead,
  replacedBy,
  type Statement,
  supersede,
  type WriteResult,
  write,
} from "./writes.js";

const MIN_SECONDS = 0.1;
const MAX_SECONDS = 86_400;
const DESCRIPTION = "The right to work on something, for a while.";
const FIELD_TYPES = Object.entries({
  name: FieldType.TEXT,
  process: FieldType.TEXT,
  seconds: FieldType.NUMBER,
  attempts: FieldType.INTEGER,
  finished: FieldType.INTEGER,
});

type LeaseFields = Record<string, Input>;

export interface LeaseHolderOptions extends CallOptions {
  /** Keeps the leases in the type of this name followed by "lease". */
  typePrefix?: string;
}

export interface LeaseOptions extends LeaseHolderOptions {
  /** How long the lease lasts after each write under it. Default: 30. */
  seconds?: number;
}

export interface LeaseHolder {
  /** Its key's name. */
  writer: string;
  /** HOST:PID. */
  process: string;
  /** By the server's clock. */
  expiresAt: Date;
}

/** A lease that was taken. Calls may overlap, and take turns. */
export interface Lease {
  readonly name: string;
  /** The fencing token. It grows with each write, and any later holder's is higher. */
  readonly position: bigint;
  /** In `work`: how often the entity has been taken since it was last finished, from 1. */
  readonly attempts: number;
  /**
   * Stores observations and renews the lease, or throws LEASE_LOST and stores nothing. Facts replace
   * the claims that they find, as in `update`, unless they give `observedAt`.
   */
  write(statements: readonly Statement[], options?: CallOptions): Promise<WriteResult>;
  renew(options?: CallOptions): Promise<void>;
  /** Lets another take it at once. If it is lost, this does nothing. */
  release(options?: CallOptions): Promise<void>;
}

/** A `Lease`, with what taking it and the loop need. */
export class Tenure implements Lease {
  position = 0n;
  attempts = 0;
  readonly entityId: string;
  readonly #connection: Connection;
  #isLost = false;
  #turn: Promise<unknown> = Promise.resolve();

  constructor(
    connection: Connection,
    readonly type: string,
    readonly name: string,
    readonly seconds: number,
  ) {
    if (!checkedText(name, "name")) throw invalid("name", "A lease needs a name.");
    this.#connection = connection;
    this.entityId = entityIdByKey(type, name);
  }

  /** False if the lease has been written since it was seen. */
  async take(
    seen: Snapshot | undefined,
    fields: LeaseFields,
    options: CallOptions,
  ): Promise<boolean> {
    this.position = seen?.version ?? 0n;
    const holder = { name: this.name, process: `${hostname()}:${process.pid}` };
    await unless(this.#write([], { ...holder, ...fields }, options), "LEASE_LOST");
    return !this.#isLost;
  }

  write(statements: readonly Statement[], options: CallOptions = {}): Promise<WriteResult> {
    return this.#write(statements, {}, options);
  }

  async renew(options: CallOptions = {}): Promise<void> {
    await this.write([], options);
  }

  async release(options: CallOptions = {}): Promise<void> {
    await unless(this.end([], {}, options), "LEASE_LOST");
  }

  end(statements: readonly Statement[], fields: LeaseFields, options: CallOptions) {
    return this.#write(statements, { process: null, seconds: 0, ...fields }, options);
  }

  #write(statements: readonly Statement[], fields: LeaseFields, options: CallOptions) {
    const result = this.#turn.then(() => this.#writeInTurn(statements, fields, options));
    this.#turn = result.catch(() => {});
    return result;
  }

  async #writeInTurn(statements: readonly Statement[], fields: LeaseFields, options: CallOptions) {
    checkOptions(options, CALL_OPTIONS);
    if (this.#isLost) throw this.#loss();
    const fence = { key: this.name, expectedVersion: this.position };
    const renewal = facts(this.type, { seconds: this.seconds, ...fields }, fence);
    // Last, so that a fault's path is the one that the caller would expect.
    const drafts = [...checkedDrafts(statements), renewal];
    try {
      const stamped = await prevailing(this.#connection, drafts, options);
      const result = await write(this.#connection, stamped, options);
      result.results.pop();
      this.position = result.position;
      this.#isLost = fields.process === null;
      return result;
    } catch (error) {
      const path = `observations[${statements.length}].expected_version`;
      this.#isLost = error instanceof NeotomaError && error.faults.some((f) => f.field === path);
      throw this.#isLost ? this.#loss() : error;
    }
  }

  #loss(): NeotomaError {
    const message = `The lease ${excerpt(this.name)} is no longer held, so this write was not stored.`;
    return new NeotomaError("ABORTED", "LEASE_LOST", message);
  }
}

export async function takeLease(
  connection: Connection,
  name: string,
  options: LeaseOptions,
): Promise<Lease> {
  checkOptions(options, ["seconds", "typePrefix", ...CALL_OPTIONS]);
  const { seconds, typePrefix, ...call } = options;
  const lease = new Tenure(connection, leaseType(typePrefix), name, checkedDuration(seconds));
  await define(connection, lease.type, call);
  const seen = await read(connection, lease.entityId, call);
  const term = await remaining(connection, seen, call);
  if (!term && (await lease.take(seen, {}, call))) return lease;
  const state = seen?.fields.process ? `is held by ${term?.writer}` : "rests, after a failure,";
  const said = term ? `${state} until ${term.expiresAt.toISOString()}` : "has just been taken";
  throw new NeotomaError("ABORTED", "LEASE_HELD", `The lease ${excerpt(name)} ${said}.`);
}

export async function leaseHolder(
  connection: Connection,
  name: string,
  options: LeaseHolderOptions,
): Promise<LeaseHolder | undefined> {
  checkOptions(options, ["typePrefix", ...CALL_OPTIONS]);
  const { typePrefix, ...call } = options;
  const { type, entityId } = new Tenure(connection, leaseType(typePrefix), name, 0);
  const seen = await read(connection, entityId, call);
  if (!seen) await requireReading(connection, type, call);
  const process = seen?.fields.process;
  if (typeof process !== "string") return undefined;
  const term = await remaining(connection, seen, call);
  return term && { writer: term.writer, process, expiresAt: term.expiresAt };
}

/** Undefined if anybody may take the lease. */
export async function remaining(
  connection: Connection,
  lease: Snapshot | undefined,
  options: CallOptions,
) {
  const lastsMs = 1000 * Math.min(Number(lease?.fields.seconds), MAX_SECONDS);
  const renewal = lease?.provenance.seconds;
  if (!(renewal && lastsMs > 0)) return undefined;
  const { recordedAt } = await readObservation(connection, renewal.observationId, options);
  const expiresAt = new Date(recordedAt.getTime() + lastsMs);
  const leftMs = expiresAt.getTime() - Number((await serverTimeUs(connection, options)) / 1000n);
  // The two times were cut to the millisecond.
  return leftMs < 0 ? undefined : { writer: renewal.writer, expiresAt, leftMs };
}

/** Leases work without their schema, so a worker needs no grant to define it. */
export async function define(connection: Connection, entityType: string, options: CallOptions) {
  await requireReading(connection, entityType, options);
  const asking = stubOf(connection, SchemaService).getSchema({ entityType }, options);
  const schema = (await unless(asking, "SCHEMA_NOT_FOUND"))?.schema;
  const first = schema ? undefined : await firstOf(connection, entityType, options);
  const fits = schema
    ? FIELD_TYPES.every(([name, type]) => schema.fields[name]?.type === type)
    : !first || ["name", "process", "seconds"].every((name) => name in first.fields);
  if (!fits) {
    const message = `The type ${entityType} is in use with another shape. Give a typePrefix.`;
    throw new NeotomaError("FAILED_PRECONDITION", "TYPE_IN_USE", message);
  }
  if (schema) return;
  const fields = Object.fromEntries(
    FIELD_TYPES.map(([name, type]) => [name, { type, strategy: Strategy.EVOLVING }]),
  );
  const value = { fields, description: DESCRIPTION, bookkeeping: true };
  await serverTimeUs(connection, options); // An older server would only call the patch unknown.
  const patch = { entityType, statement: { case: "schema", value } } as const;
  await unless(write(connection, [patch], options), "NOT_GRANTED");
}

/** The server hides what a key may not read, so leases would seem free and work absent. */
export async function requireReading(connection: Connection, type: string, options: CallOptions) {
  const { agent } = await stubOf(connection, AccessService).whoAmI({}, options);
  const readable = agent?.grants.filter(({ action }) => action === Action.READ);
  if (readable?.some(({ entityType }) => entityType === type || entityType === "*")) return;
  const { space } = connection.session;
  const message = `The key ${agent?.name} lacks the grant read:${type} in the space ${space}.`;
  throw new NeotomaError("PERMISSION_DENIED", "NOT_GRANTED", message);
}

export function leaseType(typePrefix = ""): string {
  return `${checkedText(typePrefix, "typePrefix")}lease`;
}

export function checkedDuration(seconds = 30): number {
  if (typeof seconds === "number" && seconds >= MIN_SECONDS && seconds <= MAX_SECONDS)
    return seconds;
  throw invalid("seconds", `A lease lasts from ${MIN_SECONDS} to ${MAX_SECONDS} seconds.`);
}

/** Undefined if there is no such entity. */
export async function read(connection: Connection, entityId: string, options: ReadOptions) {
  const request = { entityId, asOf: asOf(options), fields: [...(options.fields ?? [])] };
  const found = await unless(readWhole(connection, request, options), "ENTITY_NOT_FOUND");
  return found && snapshotOf(found);
}

export async function unless<T>(call: Promise<T>, ...reasons: NeotomaError["reason"][]) {
  try {
    return await call;
  } catch (error) {
    if (hasReason(error, ...reasons)) return undefined;
    throw error;
  }
}

async function firstOf(connection: Connection, type: string, options: CallOptions) {
  for await (const entity of list(connection, type, { ...options, pageSize: 1 })) return entity;
  return undefined;
}

async function serverTimeUs(connection: Connection, options: CallOptions): Promise<bigint> {
  const { time } = await stubOf(connection, InstanceService).getInfo({}, options);
  if (time) return microsecondsOf(time);
  const message = "This server is too old for leases. Upgrade it.";
  throw new NeotomaError("UNIMPLEMENTED", "SERVER_TOO_OLD", message);
}

/** Copies that come after whatever they would replace, however wrong this machine's clock. */
async function prevailing(connection: Connection, drafts: Draft[], options: CallOptions) {
  const nowUs = await serverTimeUs(connection, options);
  const copies = new Map<Draft | undefined, Draft>();
  const stamped: Draft[] = [];
  for (const draft of drafts) {
    const { needsNewKey, ties } = draft;
    const observation = clone(ObservationSchema, draft.observation);
    if (!observation.observedAt) {
      const isNamed = !(needsNewKey || ties.entityOf || observation.entity.case === "entityOf");
      const replaced = isNamed ? await replacedIn(connection, observation, options) : [];
      const own = observation.supersedes.map((observationId) => ({ observationId }));
      supersede(observation, [...own, ...replaced]);
      const times = replaced.map(({ observedAt }) =>
        observedAt ? microsecondsOf(observedAt) : 0n,
      );
      observation.observedAt = timestampAt(times.reduce((a, b) => (a > b ? a : b + 1n), nowUs));
    }
    const copy = new Draft(observation, needsNewKey, {
      ...ties,
      entityOf: copies.get(ties.entityOf) ?? ties.entityOf,
      toEntityOf: copies.get(ties.toEntityOf) ?? ties.toEntityOf,
    });
    copies.set(draft, copy);
    stamped.push(copy);
  }
  return stamped;
}

async function replacedIn(connection: Connection, observation: Observation, options: CallOptions) {
  const { statement } = observation;
  if (statement.case !== "facts" && statement.case !== "correction") return [];
  const { fields, removals } = statement.value;
  const emptied = Object.keys(removals).map((name) => [name, toValue(null)] as const);
  const claimed = new Map([...emptied, ...Object.entries(fields)]);
  const request = {
    entityId: await entityIdOf(connection, observation, options),
    fields: fieldsToRead([...claimed.keys()]),
  };
  const snapshot = await unless(readWhole(connection, request, options), "ENTITY_NOT_FOUND");
  const found = new Map(sortedEntries(snapshot?.fields ?? {}));
  return [...claimed].flatMap(([name, value]) => replacedBy("correction", value, found.get(name)));
}

async function entityIdOf(connection: Connection, observation: Observation, options: CallOptions) {
  const { entity, entityType } = observation;
  if (entity.case === "entityId") return entity.value;
  if (entity.case === "key") return entityIdByKey(entityType, entity.value);
  const { checkObservations } = stubOf(connection, WriteService);
  return (await checkObservations({ observations: [observation] }, options)).entityIds[0] ?? "";
}
