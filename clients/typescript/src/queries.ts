/** Finding entities: lists, counts and lookups. */

import { checkedFlag, checkedText, checkedTexts, checkOptions } from "./checks.js";
import { type Condition, filtersOf } from "./conditions.js";
import { CALL_OPTIONS, type CallOptions, type Connection } from "./connection.js";
import { EntityService, Operator } from "./gen/neotoma/v1/entity_service_pb.js";
import { type Listed, listed, type PageOptions, paged, pageSizeOf } from "./listings.js";
import { asOf, type Moment, type ReadOptions, type Snapshot, wholeSnapshots } from "./snapshots.js";
import { pages, stubOf } from "./stubs.js";
import { type Fields, toValues } from "./values.js";

export interface CountOptions extends Moment, CallOptions {
  /** All must hold. */
  where?: readonly Condition[];
  onlyConflicted?: boolean;
  includeDeleted?: boolean;
}
const COUNT_OPTIONS = [
  "where",
  "onlyConflicted",
  "includeDeleted",
  "knownAt",
  "validAt",
  ...CALL_OPTIONS,
];

export interface ListOptions extends CountOptions, ReadOptions, PageOptions {
  /** A field's name, after "-" to descend, or several. */
  sort?: string | readonly string[];
}
const LIST_OPTIONS = ["sort", "fields", "pageSize", ...COUNT_OPTIONS];

export interface LookupOptions extends CallOptions {
  /** Default: every type that the key may read. */
  type?: string;
}

export type Listing = Listed<Snapshot>;

export function list(connection: Connection, type: string, options: ListOptions): Listing {
  checkOptions(options, LIST_OPTIONS);
  const sort = options.sort ?? [];
  const [first, ...thenBy] = checkedTexts(typeof sort === "string" ? [sort] : sort, "sort").map(
    (key) => ({ field: key.replace(/^-/, ""), descending: key.startsWith("-") }),
  );
  const { filters, ...query } = queryOf(type, options);
  const request = {
    // A server that would ignore `thenBy` refuses a group.
    query: { ...query, filters: thenBy.length ? [{ operator: Operator.ALL, filters }] : filters },
    sortField: first?.field ?? "",
    descending: first?.descending ?? false,
    thenBy,
    fields: checkedTexts(options.fields, "fields"),
    pageSize: pageSizeOf(options),
  };
  return listed(
    () => pages(stubOf(connection, EntityService).listEntities, request, options),
    (page) => wholeSnapshots(connection, page.snapshots, options),
  );
}

export async function count(connection: Connection, type: string, options: CountOptions) {
  checkOptions(options, COUNT_OPTIONS);
  const request = { query: queryOf(type, options) };
  return Number((await stubOf(connection, EntityService).countEntities(request, options)).count);
}

export async function lookup(
  connection: Connection,
  identifier: string | Fields,
  options: LookupOptions,
): Promise<Snapshot[]> {
  checkOptions(options, ["type", ...CALL_OPTIONS]);
  const by =
    typeof identifier === "string"
      ? ({ case: "identifier", value: checkedText(identifier, "identifier") } as const)
      : ({
          case: "identifyingFields",
          value: { entries: toValues(identifier, "identifier") },
        } as const);
  const request = { entityType: checkedText(options.type ?? "", "type"), by };
  return paged(
    () => pages(stubOf(connection, EntityService).lookUpEntities, request, options),
    (page) => wholeSnapshots(connection, page.snapshots, options),
  ).toArray();
}

function queryOf(type: string, options: CountOptions) {
  return {
    entityType: checkedText(type, "type"),
    filters: filtersOf(options.where),
    onlyConflicted: checkedFlag(options.onlyConflicted, "onlyConflicted"),
    includeDeleted: checkedFlag(options.includeDeleted, "includeDeleted"),
    asOf: asOf(options),
  };
}
