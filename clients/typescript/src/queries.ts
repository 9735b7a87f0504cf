/** Listing the entities that meet some conditions. */

import { create } from "@bufbuild/protobuf";
import { checkedInteger, checkedText, checkedTexts, checkOptions } from "./checks.js";
import type { Connection } from "./connection.js";
import { invalid } from "./errors.js";
import {
  EntityService,
  type Filter,
  FilterSchema,
  type ListEntitiesRequest,
  ListEntitiesRequestSchema,
  Operator,
} from "./gen/neotoma/v1/entity_service_pb.js";
import {
  asOf,
  completed,
  READ_OPTIONS,
  type ReadOptions,
  type Snapshot,
  snapshotOf,
} from "./snapshots.js";
import { pages, stubOf } from "./stubs.js";
import { type Input, toValue } from "./values.js";

const OPERATORS = new Map([
  ["=", Operator.EQUAL],
  ["!=", Operator.NOT_EQUAL],
  ["<", Operator.LESS],
  ["<=", Operator.LESS_OR_EQUAL],
  [">", Operator.GREATER],
  [">=", Operator.GREATER_OR_EQUAL],
  ["in", Operator.IN],
  ["contains", Operator.CONTAINS],
  ["exists", Operator.EXISTS],
  ["missing", Operator.MISSING],
]);

const GROUPS = new Map([
  ["all", Operator.ALL],
  ["any", Operator.ANY],
  ["none", Operator.NONE],
  ["lenient", Operator.LENIENT],
]);
const MAX_FILTER_DEPTH = 12;

/** A field's name, or a path into a map: the field, then keys. */
type Field = string | readonly string[];

type Comparison =
  | readonly [
      field: Field,
      operator: "=" | "!=" | "<" | "<=" | ">" | ">=" | "contains",
      value: Input,
    ]
  | readonly [field: Field, operator: "in", values: readonly Input[]]
  | readonly [field: Field, operator: "exists" | "missing"];

export type Condition =
  | Comparison
  | { all: readonly Condition[] }
  | { any: readonly Condition[] }
  | { none: readonly Condition[] }
  /** By what values mean: a day covers its times, and text may be a number, a time or a link. */
  | { lenient: readonly Condition[]; timeZone?: string };

export interface ListOptions extends ReadOptions {
  /** All must hold. */
  where?: readonly Condition[];
  /** A field's name, after "-" to descend, or several. */
  sort?: string | readonly string[];
  onlyConflicted?: boolean;
  includeDeleted?: boolean;
  pageSize?: number;
}
const LIST_OPTIONS = [
  "where",
  "sort",
  "onlyConflicted",
  "includeDeleted",
  "pageSize",
  ...READ_OPTIONS,
];

/** Snapshots, fetched a page at a time. Each iteration starts afresh. */
export class Listing implements AsyncIterable<Snapshot> {
  /** Set by the first page. A watch from here misses nothing that the list does not show. */
  cursor: string | undefined;
  readonly #connection: Connection;
  readonly #request: ListEntitiesRequest;
  readonly #options: ListOptions;

  constructor(connection: Connection, type: string, options: ListOptions) {
    checkOptions(options, LIST_OPTIONS);
    const { where = [], onlyConflicted, includeDeleted, pageSize = 0 } = options;
    if (!Array.isArray(where)) throw invalid("where", "Expected an array of conditions.");
    const sort = options.sort ?? [];
    const [first, ...thenBy] = checkedTexts(typeof sort === "string" ? [sort] : sort, "sort").map(
      (key) => ({ field: key.replace(/^-/, ""), descending: key.startsWith("-") }),
    );
    const filters = where.map((each, index) => filterOf(each, `where[${index}]`, 0));
    this.#connection = connection;
    this.#options = options;
    this.#request = create(ListEntitiesRequestSchema, {
      query: {
        entityType: checkedText(type, "type"),
        // A server that would ignore `thenBy` refuses a group.
        filters: thenBy.length ? [{ operator: Operator.ALL, filters }] : filters,
        onlyConflicted,
        includeDeleted,
        asOf: asOf(options),
      },
      sortField: first?.field ?? "",
      descending: first?.descending ?? false,
      thenBy,
      fields: checkedTexts(options.fields, "fields"),
      pageSize: Number(checkedInteger(pageSize, "pageSize", 0n, 2n ** 31n - 1n)),
    });
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Snapshot, void> {
    const { listEntities } = stubOf(this.#connection, EntityService);
    for await (const page of pages(listEntities, this.#request, this.#options)) {
      this.cursor = page.cursor;
      for (const snapshot of page.snapshots) {
        yield snapshotOf(await completed(this.#connection, snapshot, this.#options));
      }
    }
  }
}

function filterOf(condition: Condition, path: string, depth: number): Filter {
  if (depth > MAX_FILTER_DEPTH) {
    throw invalid("where", `Groups nest at most ${MAX_FILTER_DEPTH} deep.`);
  }
  if (typeof condition !== "object" || condition === null || Array.isArray(condition)) {
    return comparisonOf(condition as Comparison, path);
  }
  const { timeZone = "", ...group } = condition as Record<string, unknown>;
  const [[name, conditions] = ["", undefined], ...others] = Object.entries(group);
  const operator = GROUPS.get(name);
  if (!operator || !Array.isArray(conditions) || others.length) {
    const names = [...GROUPS.keys()].join(", ");
    throw invalid(path, `Expected a group such as { any: [conditions] }. There are ${names}.`);
  }
  return create(FilterSchema, {
    operator,
    timeZone: checkedText(timeZone, `${path}.timeZone`),
    filters: conditions.map((each, at) => filterOf(each, `${path}.${name}[${at}]`, depth + 1)),
  });
}

function comparisonOf(condition: Comparison, path: string): Filter {
  const operator = Array.isArray(condition) && OPERATORS.get(condition[1]);
  if (!operator) {
    const names = [...OPERATORS.keys()].join(" ");
    throw invalid(path, `Expected [field, operator, value], with one of these operators: ${names}`);
  }
  const [field, , ...operands] = condition;
  const inputs: readonly Input[] = operator === Operator.IN ? operands.flat() : operands;
  const values = inputs.map((input) => toValue(input, path));
  const maps = [field].flat().map((name) => checkedText(name, path));
  return maps
    .slice(0, -1)
    .reduceRight(
      (inner, map) =>
        create(FilterSchema, { field: map, operator: Operator.WITHIN, filters: [inner] }),
      create(FilterSchema, { field: maps.at(-1) ?? "", operator, values }),
    );
}
