/** Who said something, in words and dates rather than the wire's numbers. */

import { create } from "@bufbuild/protobuf";
import { checkedTexts } from "./checks.js";
import { type ExternalActor, ObservationKind } from "./gen/neotoma/v1/observation_pb.js";
import * as wire from "./gen/neotoma/v1/snapshot_pb.js";
import { Tier, type Writer, WriterSchema } from "./gen/neotoma/v1/write_pb.js";
import { fromTimestamp } from "./values.js";
import { numberOf, type Word, wordOf } from "./words.js";

/** Such as "facts" or "link". A kind that is newer than this client is "unspecified". */
export type Kind = Word<typeof ObservationKind>;

export interface Authorship {
  /** The writer's name, which is only as good as the origin that gives it. */
  writer: string;
  writerKey: Uint8Array;
  tier: keyof typeof Tier;
  /** The ID of the instance that first accepted the write. */
  origin: string;
}

/** Who said it, when, and on what evidence. */
export interface Provenance extends Authorship {
  observationId: string;
  position: bigint;
  kind: Kind;
  source: string | undefined;
  locator: string | undefined;
  sourceId: string | undefined;
  observedAt: Date;
  priority: number;
  onBehalfOf: ExternalActor | undefined;
}

export function kindNumbers(kinds: readonly Kind[] | undefined): ObservationKind[] {
  return checkedTexts(kinds, "kinds").map((kind) => numberOf(ObservationKind, kind, "kinds"));
}

export function authorshipOf(writer: Writer = create(WriterSchema)): Authorship {
  const tier = (Tier[writer.tier] ?? "UNSPECIFIED") as keyof typeof Tier;
  return { writer: writer.name, writerKey: writer.publicKey, tier, origin: writer.origin };
}

export function provenanceOf(message: wire.Provenance = create(wire.ProvenanceSchema)): Provenance {
  return {
    observationId: message.observationId,
    position: message.position,
    kind: wordOf(ObservationKind, message.kind),
    ...authorshipOf(message.writer),
    source: message.source?.name || undefined,
    locator: message.source?.locator || undefined,
    sourceId: message.source?.sourceId || undefined,
    observedAt: fromTimestamp(message.observedAt),
    priority: message.priority,
    onBehalfOf: message.onBehalfOf,
  };
}
