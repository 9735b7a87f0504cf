/**
 * Links, retractions, deletions and merges: statements that their latest observation decides.
 *
 * Whoever gives no time for one means "from now on", so `decide` makes it take effect even if the
 * one before it came from a clock that is ahead.
 */

import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { checkedText, checkedTexts, checkOptions } from "./checks.js";
import { CALL_OPTIONS, type CallOptions, type Connection } from "./connection.js";
import { Draft } from "./drafts.js";
import { invalid, NeotomaError } from "./errors.js";
import { ObservationSchema } from "./gen/neotoma/v1/observation_pb.js";
import { readEntry } from "./history.js";
import { checkedEntityId, entityTypeOf } from "./identity.js";
import { type Fields, toTimestamp, toValues } from "./values.js";
import { supersede, type WriteResult, write } from "./writes.js";

export interface StatementOptions {
  /** Stored as a source that the statement cites, so that it can be erased. */
  reason?: string;
  /** When this became so. Default: from now on. */
  observedAt?: Date;
}
const STATEMENT_OPTIONS = ["reason", "observedAt"];

export interface LinkOptions extends StatementOptions {
  /** Linking again replaces them all. */
  properties?: Fields;
  /** IDs of the observations that the writer relied on. */
  basedOn?: readonly string[];
}

export interface DecideOptions extends CallOptions {
  /** Say what the write would do, leaving no trace. */
  dryRun?: boolean;
}

/** An entity's ID, or an earlier draft of the same write. */
export type Entity = string | Draft;

type Said = MessageInitShape<typeof ObservationSchema>["statement"];

export function link(from: Entity, kind: string, to: Entity, options: LinkOptions = {}): Draft {
  checkOptions(options, ["properties", "basedOn", ...STATEMENT_OPTIONS]);
  const { properties = {}, basedOn, ...others } = options;
  const value = { ...towards(kind, to), properties: toValues(properties, "properties") };
  const draft = stated(from, { case: "link", value }, others, to);
  draft.observation.basedOn = checkedTexts(basedOn, "basedOn");
  return draft;
}

export function unlink(from: Entity, kind: string, to: Entity, options?: StatementOptions): Draft {
  return stated(from, { case: "unlink", value: towards(kind, to) }, options, to);
}

/** Withdraws facts or a correction. The entity is the one that the log records for them. */
export function retraction(entityId: string, observationId: string, options?: StatementOptions) {
  const value = { observationId: checkedText(observationId, "observationId") };
  return stated(entityId, { case: "retract", value }, options);
}

/** Undoes a retraction. It names the retracted observation. */
export function reinstatement(entityId: string, observationId: string, options?: StatementOptions) {
  const value = { observationId: checkedText(observationId, "observationId") };
  return stated(entityId, { case: "reinstate", value }, options);
}

/** Hides an entity from lists, links and lookups. */
export function deletion(entity: Entity, options?: StatementOptions): Draft {
  return stated(entity, { case: "delete", value: {} }, options);
}

export function restoration(entity: Entity, options?: StatementOptions): Draft {
  return stated(entity, { case: "restore", value: {} }, options);
}

/** Makes one entity a member of another. */
export function merge(from: Entity, intoId: string, options?: StatementOptions): Draft {
  const value = { intoEntityId: checkedEntityId(intoId, "intoId") };
  return stated(from, { case: "merge", value }, options);
}

export function unmerge(entityId: string, options?: StatementOptions): Draft {
  return stated(entityId, { case: "unmerge", value: {} }, options);
}

/** Writes one statement. `draftOf` gets the options that are not the call's, and checks them. */
export async function decide<Options extends StatementOptions>(
  connection: Connection,
  options: Options & DecideOptions,
  draftOf: (options: Options) => Draft | Promise<Draft>,
): Promise<WriteResult> {
  checkOptions(options, ["properties", "basedOn", ...STATEMENT_OPTIONS, "dryRun", ...CALL_OPTIONS]);
  const { dryRun, timeoutMs, signal, ...own } = options;
  const draft = await draftOf(own as Options);
  const result = await write(connection, [draft], options);
  const laterId = result.results[0]?.outrankedBy;
  if (!laterId || draft.observation.observedAt) return result;
  const later = await readEntry(connection, laterId, options).catch((error: unknown) => {
    const isHidden =
      error instanceof NeotomaError && ["NOT_FOUND", "PERMISSION_DENIED"].includes(error.code);
    if (!isHidden) throw error;
  });
  if (!later?.provenance) return result; // It tells the caller that it was outranked.
  supersede(draft.observation, [later.provenance]);
  return write(connection, [draft], options);
}

/** Retracts or reinstates, on the entity that the log records for the observation. */
export function decideOnClaims(
  connection: Connection,
  observationId: string,
  options: StatementOptions & DecideOptions,
  draftOf: typeof retraction,
): Promise<WriteResult> {
  return decide(connection, options, async (own) => {
    const { entityId, observation } = await readEntry(connection, observationId, options);
    const kind = observation?.statement.case;
    if (kind === "facts" || kind === "correction") return draftOf(entityId, observationId, own);
    throw invalid("observationId", `${observationId} is neither facts nor a correction.`);
  });
}

function towards(kind: string, to: Entity) {
  const named = { kind: checkedText(kind, "kind") };
  if (to instanceof Draft) return named;
  return { ...named, to: { case: "toEntityId", value: checkedEntityId(to, "to") } as const };
}

function stated(entity: Entity, statement: Said, options: StatementOptions = {}, to?: Entity) {
  checkOptions(options, STATEMENT_OPTIONS);
  const { reason = "", observedAt } = options;
  const observation = create(ObservationSchema, { statement });
  if (entity instanceof Draft) {
    observation.entityType = entity.observation.entityType;
  } else {
    observation.entity = { case: "entityId", value: checkedEntityId(entity, "entityId") };
    observation.entityType = entityTypeOf(entity);
  }
  if (observedAt !== undefined) observation.observedAt = toTimestamp(observedAt, "observedAt");
  return new Draft(observation, false, {
    entityOf: entity instanceof Draft ? entity : undefined,
    toEntityOf: to instanceof Draft ? to : undefined,
    reason: checkedText(reason, "reason"),
  });
}
