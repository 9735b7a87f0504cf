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

export type Condition =
  | readonly [
      field: string,
      operator: "=" | "!=" | "<" | "<=" | ">" | ">=" | "contains",
      value: Input,
    ]
  | readonly [field: string, operator: "in", values: readonly Input[]]
  | readonly [field: string, operator: "exists" | "missing"];

export interface ListOptions extends ReadOptions {
  /** All must hold. */
  where?: readonly Condition[];
  /** A field's name, after "-" to descend. */
  sort?: string;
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
    const sort = checkedText(options.sort ?? "", "sort");
    this.#connection = connection;
    this.#options = options;
    this.#request = create(ListEntitiesRequestSchema, {
      query: {
        entityType: checkedText(type, "type"),
        filters: where.map(filterOf),
        onlyConflicted,
        includeDeleted,
        asOf: asOf(options),
      },
      sortField: sort.replace(/^-/, ""),
      descending: sort.startsWith("-"),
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

function filterOf(condition: Condition, index: number): Filter {
  const path = `where[${index}]`;
  const operator = Array.isArray(condition) && OPERATORS.get(condition[1]);
  if (!operator) {
    const names = [...OPERATORS.keys()].join(" ");
    throw invalid(path, `Expected [field, operator, value], with one of these operators: ${names}`);
  }
  const [field, , ...operands] = condition;
  const inputs: readonly Input[] = operator === Operator.IN ? operands.flat() : operands;
  const values = inputs.map((input) => toValue(input, path));
  return create(FilterSchema, { field: checkedText(field, path), operator, values });
}
