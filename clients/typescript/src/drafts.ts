/** Observations that are checked, but not yet signed. */

import { create, toBinary } from "@bufbuild/protobuf";
import { checkedInteger, checkedText, checkedTexts, checkOptions } from "./checks.js";
import { invalid } from "./errors.js";
import {
  CitationSchema,
  ExternalActorSchema,
  type Facts,
  FactsSchema,
  type Observation,
  ObservationSchema,
} from "./gen/neotoma/v1/observation_pb.js";
import { ValueSchema } from "./gen/neotoma/v1/value_pb.js";
import { MAX_VALUE_BYTES } from "./limits.js";
import { type Fields, type Input, namedEntries, toTimestamp, toValue, toValues } from "./values.js";

export interface ClaimOptions {
  /** Elements to take out of set fields. */
  remove?: { readonly [name: string]: readonly Input[] | ReadonlySet<Input> };
  /** Where the writer learned this: a site, a file, a feed. */
  source?: string;
  /** The place within the source, such as "row 12". */
  locator?: string;
  /** The source's content, as uploaded. */
  sourceId?: string;
  /** The outside person that this is written for. */
  onBehalfOf?: { provider: string; id: string; name?: string; verifiedBy?: string };
  reason?: string;
  priority?: number;
  /** IDs of the observations that the writer relied on. It changes no winner. */
  basedOn?: readonly string[];
  /** Refuse the write unless the entity is at this version. 0 means "create only". */
  expectedVersion?: bigint | number;
}
export const CLAIM_OPTIONS = [
  "remove",
  "source",
  "locator",
  "sourceId",
  "onBehalfOf",
  "reason",
  "priority",
  "basedOn",
  "expectedVersion",
];

export interface FactsOptions extends ClaimOptions {
  /** The writer's own name for the entity. */
  key?: string;
  entityId?: string;
  /** Mint a key. */
  new?: boolean;
  /** When this was seen to be true. Default: now. */
  observedAt?: Date;
  /** IDs of the observations that this one replaces. */
  supersedes?: readonly string[];
}
export const FACTS_OPTIONS = [
  "key",
  "entityId",
  "new",
  "observedAt",
  "supersedes",
  ...CLAIM_OPTIONS,
];

/** What a draft can name only once it is in a write. */
interface Ties {
  /** Earlier drafts of the same write, whose entities this one is about and links to. */
  entityOf?: Draft;
  toEntityOf?: Draft;
  /** To be stored as a source and cited, for the kinds that hold no free text. */
  reason?: string;
}

export class Draft {
  constructor(
    readonly observation: Observation,
    /** The key is minted when the draft is written, since it depends on the idempotency key. */
    readonly needsNewKey = false,
    readonly ties: Ties = {},
  ) {}
}

/**
 * Claims on some fields of one entity. A field that is left out says nothing; null clears it.
 *
 * The entity is named by `key`, by `entityId`, by a `new` key, or else by its identifying fields.
 */
export function facts(type: string, fields: Fields, options: FactsOptions = {}): Draft {
  checkOptions(options, FACTS_OPTIONS);
  return draftOf("facts", type, fields, options);
}

export function draftOf(
  kind: "facts" | "correction",
  type: string,
  fields: Fields,
  options: FactsOptions,
): Draft {
  const { key, entityId, observedAt, source, locator, sourceId, onBehalfOf, expectedVersion } =
    options;
  if ([key !== undefined, entityId !== undefined, options.new].filter(Boolean).length > 1) {
    throw invalid("", "Name the entity in one way only: by key, by ID, or as new.");
  }
  const observation = create(ObservationSchema);
  observation.entityType = checkedText(type, "type");
  observation.statement = { case: kind, value: claims(fields, options) };
  observation.supersedes = checkedTexts(options.supersedes, "supersedes");
  observation.basedOn = checkedTexts(options.basedOn, "basedOn");
  if (key !== undefined) observation.entity = { case: "key", value: checkedText(key, "key") };
  if (entityId !== undefined) {
    observation.entity = { case: "entityId", value: checkedText(entityId, "entityId") };
  }
  if (observedAt !== undefined) observation.observedAt = toTimestamp(observedAt, "observedAt");
  if ((source ?? locator ?? sourceId) !== undefined) {
    observation.source = create(CitationSchema, {
      name: checkedText(source ?? "", "source"),
      locator: checkedText(locator ?? "", "locator"),
      sourceId: checkedText(sourceId ?? "", "sourceId"),
    });
  }
  if (onBehalfOf !== undefined) {
    checkOptions(onBehalfOf, ["provider", "id", "name", "verifiedBy"]);
    observation.onBehalfOf = create(ExternalActorSchema, {
      provider: checkedText(onBehalfOf.provider, "onBehalfOf.provider"),
      id: checkedText(onBehalfOf.id, "onBehalfOf.id"),
      name: checkedText(onBehalfOf.name ?? "", "onBehalfOf.name"),
      verifiedBy: checkedText(onBehalfOf.verifiedBy ?? "", "onBehalfOf.verifiedBy"),
    });
  }
  if (expectedVersion !== undefined) {
    observation.expectedVersion = checkedInteger(
      expectedVersion,
      "expectedVersion",
      0n,
      2n ** 63n - 1n,
    );
  }
  return new Draft(observation, Boolean(options.new));
}

/** Measuring costs an encoding, so it is done only for an observation that is large enough. */
export function checkValueSizes({ statement }: Observation, encodedBytes: number): void {
  if (encodedBytes <= MAX_VALUE_BYTES) return;
  if (statement.case !== "facts" && statement.case !== "correction") return;
  for (const [name, value] of Object.entries(statement.value.fields)) {
    const { length } = toBinary(ValueSchema, value);
    if (length > MAX_VALUE_BYTES) {
      const description = `The value takes ${length} bytes; the limit is 1 MiB.`;
      throw invalid(`fields.${name}`, description, "LIMIT_EXCEEDED");
    }
  }
}

function claims(fields: Fields, { remove, reason, priority }: ClaimOptions): Facts {
  const statement = create(FactsSchema);
  statement.fields = toValues(fields, "fields");
  if (remove !== undefined) {
    statement.removals = Object.fromEntries(
      namedEntries(remove, "remove").map(([name, elements]) => {
        const { kind } = toValue(elements, `remove.${name}`);
        if (kind.case === "list") return [name, kind.value];
        throw invalid(`remove.${name}`, "Expected an array of the elements to remove.");
      }),
    );
  }
  if (reason !== undefined) statement.reason = checkedText(reason, "reason");
  if (priority !== undefined) {
    statement.priority = Number(checkedInteger(priority, "priority", -(2n ** 31n), 2n ** 31n - 1n));
  }
  return statement;
}
