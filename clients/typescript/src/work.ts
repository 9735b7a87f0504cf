/**
 * The loop that takes each entity that meets a condition, under a lease named by its ID.
 *
 * A worker goes through the list of such entities, and takes those whose lease is free. Then it waits
 * on the stream, from the list's cursor, until one of them may have changed or a lease is due to run
 * out. docs/leases.md has the rules, which are the same in every client.
 */

import { randomInt } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { checkedCount, checkedText, checkOptions } from "./checks.js";
import { type Condition, filtersOf } from "./conditions.js";
import type { CallOptions, Connection } from "./connection.js";
import { hasReason, invalid } from "./errors.js";
import { type Event, watchEvents } from "./events.js";
import type { Filter } from "./gen/neotoma/v1/entity_service_pb.js";
import {
  checkedDuration,
  define,
  type Lease,
  type LeaseOptions,
  leaseType,
  read,
  remaining,
  requireReading,
  Tenure,
} from "./leases.js";
import { list } from "./queries.js";
import type { Snapshot } from "./snapshots.js";
import { persistently } from "./watch.js";
import type { Statement } from "./writes.js";

const RENEWALS_PER_LEASE = 3;
const SHUFFLED_AT_ONCE = 100;
const LONGEST_REST_SECONDS = 300;

// biome-ignore lint/suspicious/noConfusingVoidType: A handler need not return anything.
type Result = readonly Statement[] | void;

/** The signal is aborted if the lease is lost, or if the work is stopped. */
export type Handler = (
  entity: Snapshot,
  lease: Lease,
  signal: AbortSignal,
) => Result | Promise<Result>;

export interface WorkOptions extends Omit<LeaseOptions, "timeoutMs"> {
  /** All must hold. */
  where?: readonly Condition[];
  /** Return after finishing so many. */
  count?: number;
  /** Hears of each entity, with its error if it was not finished. Default: errors are logged. */
  onOutcome?: (entity: Snapshot, error: unknown) => void;
}
const WORK_OPTIONS = ["where", "seconds", "count", "onOutcome", "typePrefix", "signal"];

export async function work(
  connection: Connection,
  type: string,
  handle: Handler,
  options: WorkOptions,
): Promise<void> {
  checkOptions(options, WORK_OPTIONS);
  if (typeof handle !== "function") throw invalid("handle", "Expected a function.");
  try {
    await new Worker(connection, type, handle, options).run();
  } catch (error) {
    if (!hasReason(error, "CLOSED")) throw error;
  }
}

class Worker {
  readonly #connection: Connection;
  readonly #type: string;
  readonly #handle: Handler;
  readonly #options: WorkOptions;
  readonly #call: CallOptions;
  readonly #leaseType: string;
  readonly #seconds: number;
  /** The fields that the conditions name. */
  readonly #names: string[];
  #wanted: number;
  /** Finished entities that still meet the conditions, with the version that was judged. */
  #finished = new Map<string, bigint>();
  #awaitedLeases = new Set<string>();
  #wakeAtMs = Infinity;

  constructor(connection: Connection, type: string, handle: Handler, options: WorkOptions) {
    this.#connection = connection;
    this.#type = checkedText(type, "type");
    this.#handle = handle;
    this.#options = options;
    this.#call = { signal: options.signal };
    this.#leaseType = leaseType(options.typePrefix);
    this.#seconds = checkedDuration(options.seconds);
    this.#names = [...new Set(fieldsIn(filtersOf(options.where)))];
    this.#wanted = options.count === undefined ? Infinity : checkedCount(options.count, "count");
    if (!type || type === this.#leaseType) {
      throw invalid("type", "Name the type of the entities to work on.");
    }
  }

  /** Fails at once if the server is not there. From then on, any outage is outlasted. */
  async run(): Promise<void> {
    await requireReading(this.#connection, this.#type, this.#call);
    await define(this.#connection, this.#leaseType, this.#call);
    while (this.#wanted) await persistently(this.#connection, this.#call, () => this.#pass());
  }

  async #pass(): Promise<void> {
    const finishedBefore = this.#finished;
    this.#finished = new Map();
    this.#awaitedLeases = new Set();
    this.#wakeAtMs = Infinity;
    const fields = this.#names.length ? this.#names : ["_"]; // To select none is to select all.
    const { where } = this.#options;
    const listing = list(this.#connection, this.#type, { ...this.#call, where, fields });
    for await (const listed of shuffled(listing)) {
      const { entityId, version } = listed;
      if (finishedBefore.get(entityId) === version) this.#finished.set(entityId, version);
      else await this.#try(listed);
      if (!this.#wanted) return;
    }
    await this.#wait(listing.cursor);
  }

  async #try(listed: Snapshot): Promise<void> {
    const { entityId } = listed;
    const tenure = new Tenure(this.#connection, this.#leaseType, entityId, this.#seconds);
    this.#awaitedLeases.add(tenure.entityId);
    const lease = await read(this.#connection, tenure.entityId, this.#call);
    if (Number(lease?.fields.finished) >= listed.version) {
      this.#finished.set(entityId, listed.version); // Usually by another, since it was listed.
      return;
    }
    const term = await remaining(this.#connection, lease, this.#call);
    if (term) return this.#wakeWithin(term.leftMs);
    // Read after the lease: a result that this misses has moved the lease on, and fails `take`.
    const entity = await read(this.#connection, entityId, this.#call);
    // The stream has any such change, so the entity will be listed again.
    if (entity?.entityId !== entityId || entity.deleted || !this.#agree(entity, listed)) return;
    if (lease && (await this.#isFinished(entity, lease))) {
      this.#finished.set(entityId, entity.version);
      return;
    }
    tenure.attempts = (Number(lease?.fields.attempts) || 0) + 1;
    // If this or another's attempt comes to nothing, there may be no event to say so.
    this.#wakeWithin(1000 * this.#seconds);
    // With no signal, or stopping could leave the lease taken.
    if (await tenure.take(lease, { attempts: tenure.attempts }, {})) await this.#do(entity, tenure);
  }

  /** Whether the conditions' fields have stayed as they were when it was last worked on. */
  async #isFinished(entity: Snapshot, lease: Snapshot): Promise<boolean> {
    const takenAt = lease.fields.finished;
    const finishedAt = lease.provenance.finished?.position;
    if (!finishedAt || (typeof takenAt !== "number" && typeof takenAt !== "bigint")) return false;
    const fields = this.#names;
    if (!fields.length) return true;
    if (fields.some((name) => (entity.provenance[name]?.position ?? 0n) > finishedAt)) return false;
    for (const knownAt of [takenAt, finishedAt]) {
      const then = await read(this.#connection, entity.entityId, {
        ...this.#call,
        knownAt,
        fields,
      });
      if (!then || !this.#agree(then, entity)) return false;
    }
    return true;
  }

  #agree(one: Snapshot, other: Snapshot): boolean {
    return this.#names.every((name) =>
      isDeepStrictEqual(one.fields[name] ?? null, other.fields[name] ?? null),
    );
  }

  async #do(entity: Snapshot, tenure: Tenure): Promise<void> {
    const { signal, onOutcome = logFailure } = this.#options;
    let failure: unknown;
    try {
      await this.#handleAndFinish(entity, tenure);
      this.#wanted -= 1;
    } catch (error) {
      failure = error ?? new Error("The handler threw nothing.");
      const rest = signal?.aborted ? 0 : Math.min(2 ** (tenure.attempts - 1), LONGEST_REST_SECONDS);
      await tenure.end([], { seconds: rest }, {}).catch(() => {}); // Then it runs out instead.
      signal?.throwIfAborted();
    }
    onOutcome(entity, failure);
  }

  async #handleAndFinish(entity: Snapshot, tenure: Tenure): Promise<void> {
    const life = this.#connection.begin(this.#options.signal);
    const keeping = this.#keep(tenure, life.signal).then(life.end, life.end);
    try {
      const result = (await this.#handle(entity, tenure, life.signal)) ?? [];
      life.signal.throwIfAborted(); // A handler that was stopped may return as if it had finished.
      const fields = { finished: entity.version, attempts: 0 };
      // Trying again is safe: an attempt that was stored has moved the lease on.
      await persistently(this.#connection, this.#call, () => tenure.end(result, fields, {}));
    } finally {
      life.end();
      await keeping;
    }
  }

  /** Ends by throwing, when the lease is lost or the signal is aborted. */
  async #keep(tenure: Tenure, signal: AbortSignal): Promise<never> {
    for (;;) {
      await this.#connection.pause((1000 * this.#seconds) / RENEWALS_PER_LEASE, signal);
      await tenure.renew().catch((error) => {
        if (hasReason(error, "LEASE_LOST")) throw error;
      });
    }
  }

  #wakeWithin(ms: number): void {
    this.#wakeAtMs = Math.min(this.#wakeAtMs, performance.now() + ms);
  }

  async #wait(start: string | undefined): Promise<void> {
    const { signal, end } = this.#connection.begin(this.#options.signal);
    const leftMs = this.#wakeAtMs - performance.now();
    const alarm = leftMs < Infinity ? setTimeout(end, Math.max(leftMs, 0)) : undefined;
    const types = [this.#type, this.#leaseType];
    try {
      for await (const event of await watchEvents(this.#connection, { types, start, signal })) {
        if (this.#mayBringWork(event)) return;
      }
    } catch (error) {
      // If the work was stopped, the next call says so.
      if (!(signal.aborted || hasReason(error, "INVALID_CURSOR", "CURSOR_NOT_IN_LOG"))) throw error;
    } finally {
      clearTimeout(alarm);
      end();
    }
  }

  #mayBringWork(event: Event): boolean {
    const { entityId, kind, fieldsChanged } = event;
    if (event.entityType === this.#leaseType) {
      // A renewal changes no field.
      return this.#awaitedLeases.has(entityId) && fieldsChanged.length > 0;
    }
    if (kind === "link" || kind === "unlink" || kind === "delete") return false;
    if (event.referenceChange) return false;
    if (kind !== "facts" && kind !== "correction") return true;
    if (event.created || event.fieldsTruncated) return true;
    // A finished entity is reopened even by the same value, which no event lists as a change.
    return this.#names.some((name) => this.#finished.has(entityId) || fieldsChanged.includes(name));
  }
}

/** Workers that all kept one order would race for every entity. */
async function* shuffled(entities: AsyncIterable<Snapshot>): AsyncGenerator<Snapshot, void> {
  const batch: Snapshot[] = [];
  for await (const entity of entities) {
    batch.splice(randomInt(batch.length + 1), 0, entity);
    if (batch.length === SHUFFLED_AT_ONCE) yield* batch.splice(0);
  }
  yield* batch;
}

function logFailure({ entityId }: Snapshot, error: unknown): void {
  if (error !== undefined) console.error(`The work on ${entityId} failed.`, error);
}

/** Within a map, the inner filters name its keys. */
function fieldsIn(filters: Filter[]): string[] {
  return filters.flatMap(({ field, filters }) => field || fieldsIn(filters));
}
