/** Following links. */

import { equals } from "@bufbuild/protobuf";
import { checkedCount, checkedText, checkedTexts, checkOptions } from "./checks.js";
import { CALL_OPTIONS, type CallOptions, type Connection } from "./connection.js";
import { excerpt, invalid, NeotomaError } from "./errors.js";
import { Direction, type Edge, GraphService } from "./gen/neotoma/v1/graph_service_pb.js";
import { type AsOf, AsOfSchema } from "./gen/neotoma/v1/snapshot_pb.js";
import { type Paged, type PageOptions, paged, pageSizeOf } from "./listings.js";
import { type Provenance, provenanceOf } from "./provenance.js";
import { asOf, type Moment } from "./snapshots.js";
import { pages, stubOf } from "./stubs.js";
import { type FieldValue, fromValues } from "./values.js";

const DIRECTIONS = new Map([
  ["both", Direction.UNSPECIFIED],
  ["outgoing", Direction.OUTGOING],
  ["incoming", Direction.INCOMING],
]);

/** In a traversal, a link has neither properties nor provenance. */
export interface Link {
  fromId: string;
  kind: string;
  toId: string;
  properties: Record<string, FieldValue>;
  /** It comes from a reference in the field named by `kind`, and changes with that field. */
  isReference: boolean;
  provenance: Provenance | undefined;
}

export interface Traversal {
  /** How many links away each entity is, nearest first. The start is at 0. */
  depths: Map<string, number>;
  links: Link[];
}

interface GraphOptions extends Moment, CallOptions {
  /** Default: both. */
  direction?: "outgoing" | "incoming" | "both";
  kinds?: readonly string[];
}
const GRAPH_OPTIONS = ["direction", "kinds", "knownAt", "validAt", ...CALL_OPTIONS];

export interface LinksOptions extends GraphOptions, PageOptions {}

export interface TraverseOptions extends GraphOptions {
  /** Default 2, at most 8. */
  depth?: number;
  /** Default and at most 1,000. */
  maxEntities?: number;
}

export function links(
  connection: Connection,
  entityId: string,
  options: LinksOptions,
): Paged<Link> {
  checkOptions(options, ["pageSize", ...GRAPH_OPTIONS]);
  const request = { ...around(entityId, options), pageSize: pageSizeOf(options) };
  return paged(
    () => pages(stubOf(connection, GraphService).listLinks, request, options),
    (page) => linksOf(page, request.asOf),
  );
}

export async function traverse(
  connection: Connection,
  entityId: string,
  options: TraverseOptions,
): Promise<Traversal> {
  checkOptions(options, ["depth", "maxEntities", ...GRAPH_OPTIONS]);
  const request = {
    ...around(entityId, options),
    maxDepth: checkedCount(options.depth ?? 2, "depth", 1),
    maxEntities: checkedCount(options.maxEntities ?? 0, "maxEntities"),
  };
  const response = await stubOf(connection, GraphService).traverse(request, options);
  return {
    depths: new Map(response.entities.map(({ entityId, depth }) => [entityId, depth])),
    links: linksOf(response, request.asOf),
  };
}

function around(entityId: string, options: GraphOptions) {
  const direction = DIRECTIONS.get(options.direction ?? "both");
  if (direction === undefined) {
    const names = [...DIRECTIONS.keys()].join(", ");
    throw invalid("direction", `${excerpt(String(options.direction))} is not one of ${names}.`);
  }
  return {
    entityId: checkedText(entityId, "entityId"),
    direction,
    kinds: checkedTexts(options.kinds, "kinds"),
    asOf: asOf(options),
  };
}

/** A server ignores the fields that it predates, so a reply names the moment that it is of. */
function linksOf(response: { edges: Edge[]; asOf?: AsOf }, asked: AsOf | undefined): Link[] {
  if (asked && !(response.asOf && equals(AsOfSchema, asked, response.asOf))) {
    const message = "This server is too old to read links as of the past. Upgrade it.";
    throw new NeotomaError("UNIMPLEMENTED", "SERVER_TOO_OLD", message);
  }
  return response.edges.map((edge) => ({
    fromId: edge.fromEntityId,
    kind: edge.kind,
    toId: edge.toEntityId,
    properties: fromValues(edge.properties),
    isReference: edge.isReference,
    provenance: edge.provenance && provenanceOf(edge.provenance),
  }));
}
