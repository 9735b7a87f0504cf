/** Reading the log: observations, and why a field has its value. */

import { create } from "@bufbuild/protobuf";
import { checkedCount, checkedFlag, checkedText, checkedTexts, checkOptions } from "./checks.js";
import { CALL_OPTIONS, type CallOptions, type Connection } from "./connection.js";
import { invalid } from "./errors.js";
import * as wire from "./gen/neotoma/v1/history_service_pb.js";
import { ObservationSchema } from "./gen/neotoma/v1/observation_pb.js";
import { Strategy } from "./gen/neotoma/v1/schema_pb.js";
import { Rule } from "./gen/neotoma/v1/write_service_pb.js";
import { MAX_PAGE_SIZE } from "./limits.js";
import { PAGE_OPTIONS, type Paged, type PageOptions, paged, pageSizeOf } from "./listings.js";
import { type Kind, kindNumbers, type Provenance, provenanceOf } from "./provenance.js";
import { asOf, type Moment } from "./snapshots.js";
import { pages, stubOf } from "./stubs.js";
import {
  type FieldValue,
  fromTimestamp,
  fromValue,
  fromValues,
  sortedEntries,
  toTimestamp,
} from "./values.js";
import { type Word, wordOf } from "./words.js";

/** An observation as the log holds it. What its kind lacks is empty, or undefined. */
export interface LogEntry {
  observationId: string;
  position: bigint;
  kind: Kind;
  entityType: string;
  entityId: string;
  /** The values claimed or, for a link, its properties. */
  fields: Record<string, FieldValue>;
  removals: Record<string, FieldValue[]>;
  /** Of facts or a correction. Any other kind cites its reason, as `provenance.sourceId`. */
  reason: string | undefined;
  supersedes: string[];
  basedOn: string[];
  /** The observation that this one retracts, reinstates, unreverts, erases or restates. */
  targetObservationId: string | undefined;
  /** The far end of a link, or the entity merged into. */
  otherEntityId: string | undefined;
  linkKind: string | undefined;
  erasedSourceId: string | undefined;
  retracted: boolean;
  /** The ID of a revert in force that covers it. */
  revertedBy: string | undefined;
  writeId: string | undefined;
  recordedAt: Date;
  provenance: Provenance;
}

/** Every condition must hold. Each range includes its start, but not its end. */
export interface HistoryOptions extends PageOptions {
  kinds?: readonly Kind[];
  writer?: string;
  source?: string;
  sourceId?: string;
  /** When this instance stored them. */
  since?: Date;
  until?: Date;
  /** When their writers say that they were observed. */
  observedSince?: Date;
  observedUntil?: Date;
  newestFirst?: boolean;
}
const HISTORY_OPTIONS = [
  "kinds",
  "writer",
  "source",
  "sourceId",
  "since",
  "until",
  "observedSince",
  "observedUntil",
  "newestFirst",
  ...PAGE_OPTIONS,
];

export interface ChangesOptions extends HistoryOptions {
  entityId?: string;
  types?: readonly string[];
}

export interface Explanation {
  entityId: string;
  field: string;
  strategy: Word<typeof Strategy>;
  /** Undefined if every claim is retracted or reverted. */
  winner: Provenance | undefined;
  /** What picked the winner over the other standing claims. */
  rule: Word<typeof Rule> | undefined;
  inConflict: boolean;
  /** The most recently stored first. */
  claims: ExplainedClaim[];
}

export interface ExplainedClaim {
  /** Undefined if the observation only removes elements. */
  value: FieldValue | undefined;
  removals: FieldValue[];
  status: Word<typeof wire.ClaimStatus>;
  lostBy: Word<typeof Rule> | undefined;
  entityId: string;
  reason: string | undefined;
  recordedAt: Date;
  provenance: Provenance;
  bases: Basis[];
}

/** An observation that another was based on, and what has become of it. */
export interface Basis {
  observationId: string;
  status: Word<typeof wire.BasisStatus>;
  /** Why it is withdrawn or outdated. */
  cause: Word<typeof wire.BasisCause> | undefined;
  entityId: string | undefined;
  changedFields: string[];
}

export interface WhyOptions extends Moment, CallOptions {
  /** Only so many claims, the last stored. */
  limit?: number;
}

export async function observation(connection: Connection, id: string, options: CallOptions) {
  checkOptions(options, CALL_OPTIONS);
  return entryOf(await readEntry(connection, id, options));
}

export async function readEntry(connection: Connection, id: string, options: CallOptions) {
  const request = { observationId: checkedText(id, "observationId") };
  const { entry } = await stubOf(connection, wire.HistoryService).getObservation(request, options);
  return entry ?? create(wire.LogEntrySchema);
}

export function history(connection: Connection, entityId: string, options: HistoryOptions) {
  checkOptions(options, HISTORY_OPTIONS);
  return changes(connection, { ...options, entityId: checkedText(entityId, "entityId") });
}

export function changes(connection: Connection, options: ChangesOptions): Paged<LogEntry> {
  checkOptions(options, ["entityId", "types", ...HISTORY_OPTIONS]);
  const text = (name: "entityId" | "writer" | "source" | "sourceId") => {
    // On the wire, empty means no condition, which would list everything.
    if (options[name] === "") throw invalid(name, "It is empty. Leave it out to match any.");
    return checkedText(options[name] ?? "", name);
  };
  const time = (name: "since" | "until" | "observedSince" | "observedUntil") =>
    options[name] === undefined ? undefined : toTimestamp(options[name], name);
  const request = {
    entityId: text("entityId"),
    entityTypes: checkedTexts(options.types, "types"),
    kinds: kindNumbers(options.kinds),
    writerName: text("writer"),
    sourceName: text("source"),
    sourceId: text("sourceId"),
    recorded: { start: time("since"), end: time("until") },
    observed: { start: time("observedSince"), end: time("observedUntil") },
    newestFirst: checkedFlag(options.newestFirst, "newestFirst"),
    pageSize: pageSizeOf(options),
  };
  return paged(
    () => pages(stubOf(connection, wire.HistoryService).listObservations, request, options),
    (page) => page.entries.map(entryOf),
  );
}

export async function why(
  connection: Connection,
  entityId: string,
  field: string,
  options: WhyOptions,
): Promise<Explanation> {
  checkOptions(options, ["knownAt", "validAt", "limit", ...CALL_OPTIONS]);
  const limit = options.limit === undefined ? Infinity : checkedCount(options.limit, "limit", 1);
  const request = {
    entityId: checkedText(entityId, "entityId"),
    field: checkedText(field, "field"),
    asOf: asOf(options),
    pageSize: Math.min(limit, MAX_PAGE_SIZE),
  };
  const { explainField } = stubOf(connection, wire.HistoryService);
  const first = await explainField(request, options);
  const claims = first.claims;
  for (let page = first; page.nextPageToken && claims.length < limit; ) {
    page = await explainField({ ...request, pageToken: page.nextPageToken }, options);
    claims.push(...page.claims);
  }
  return {
    entityId: first.entityId,
    field,
    strategy: wordOf(Strategy, first.strategy || Strategy.LAST_WRITE),
    winner: first.winner && provenanceOf(first.winner),
    rule: first.rule ? wordOf(Rule, first.rule) : undefined,
    inConflict: first.inConflict,
    claims: claims.slice(0, limit).map(explainedClaimOf),
  };
}

function entryOf(entry: wire.LogEntry): LogEntry {
  const { entityType, supersedes, basedOn, statement } =
    entry.observation ?? create(ObservationSchema);
  const { case: kind, value } = statement;
  const claims = kind === "facts" || kind === "correction" ? value : undefined;
  const link = kind === "link" || kind === "unlink" ? value : undefined;
  const namesObservation = kind === "retract" || kind === "reinstate" || kind === "erase";
  const targetId = namesObservation ? value.observationId : kind === "unrevert" && value.revertId;
  const removals = sortedEntries(claims?.removals ?? {});
  const provenance = provenanceOf(entry.provenance);
  return {
    observationId: provenance.observationId,
    position: provenance.position,
    kind: provenance.kind,
    entityType,
    entityId: entry.entityId,
    fields: fromValues(claims?.fields ?? link?.properties ?? {}),
    removals: Object.fromEntries(
      removals.map(([name, { values }]) => [name, values.map(fromValue)]),
    ),
    reason: claims?.reason || undefined,
    supersedes,
    basedOn,
    targetObservationId: targetId || claims?.restates || undefined,
    otherEntityId: entry.toEntityId || (kind === "merge" ? value.intoEntityId : undefined),
    linkKind: link?.kind,
    erasedSourceId: (kind === "erase" && value.sourceId) || undefined,
    retracted: entry.retracted,
    revertedBy: entry.revertedBy || undefined,
    writeId: entry.writeId || undefined,
    recordedAt: fromTimestamp(entry.recordedAt),
    provenance,
  };
}

function explainedClaimOf(claim: wire.ExplainedClaim): ExplainedClaim {
  return {
    value: claim.value && fromValue(claim.value),
    removals: claim.removals?.values.map(fromValue) ?? [],
    status: wordOf(wire.ClaimStatus, claim.status),
    lostBy: claim.lostBy ? wordOf(Rule, claim.lostBy) : undefined,
    entityId: claim.entityId,
    reason: claim.reason || undefined,
    recordedAt: fromTimestamp(claim.recordedAt),
    provenance: provenanceOf(claim.provenance),
    bases: claim.bases.map(({ observationId, status, cause, entityId, changedFields }) => ({
      observationId,
      status: wordOf(wire.BasisStatus, status),
      cause: cause ? wordOf(wire.BasisCause, cause) : undefined,
      entityId: entityId || undefined,
      changedFields,
    })),
  };
}
