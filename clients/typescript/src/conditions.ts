/** Conditions on fields, as the filters of a request. */

import { create } from "@bufbuild/protobuf";
import { checkedText } from "./checks.js";
import { invalid } from "./errors.js";
import { type Filter, FilterSchema, Operator } from "./gen/neotoma/v1/entity_service_pb.js";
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

export function filtersOf(where: readonly Condition[] = []): Filter[] {
  if (!Array.isArray(where)) throw invalid("where", "Expected an array of conditions.");
  return where.map((each, index) => filterOf(each, `where[${index}]`, 0));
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
