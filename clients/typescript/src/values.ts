/** JavaScript values to and from the wire's `Value`. Nothing is rounded, coerced or guessed. */

import { create } from "@bufbuild/protobuf";
import { NullValue, type Timestamp, TimestampSchema } from "@bufbuild/protobuf/wkt";
import { badValue, checkedText, typeName } from "./checks.js";
import { invalid, NeotomaError } from "./errors.js";
import { type Value, ValueListSchema, ValueMapSchema } from "./gen/neotoma/v1/value_pb.js";
import { MAX_NAME_BYTES, MAX_OBSERVATION_FIELDS, MAX_VALUE_DEPTH } from "./limits.js";
import { Day, Decimal, Double, PreciseDate, Reference } from "./scalars.js";

type Scalar = null | boolean | number | bigint | string | Date | Day | Decimal | Double | Reference;

/** What a read gives. It can always be written back. */
export type FieldValue = Scalar | FieldValue[] | { [key: string]: FieldValue };

/** What a write takes. */
export type Input = Scalar | readonly Input[] | ReadonlySet<Input> | Fields;
export type Fields = { readonly [name: string]: Input } | ReadonlyMap<string, Input>;

const YEAR_1_MS = Date.parse("0001-01-01T00:00:00Z");
const END_OF_9999_MS = Date.parse("9999-12-31T23:59:59.999Z");

/** Errors name `field`. */
export function toValue(input: Input, field = "value"): Value {
  return nested(input, field, 0);
}

export function fromValue({ kind }: Value): FieldValue {
  switch (kind.case) {
    case "text":
    case "boolean":
      return kind.value;
    case "null":
      return null;
    case "integer":
      return Number.isSafeInteger(Number(kind.value)) ? Number(kind.value) : kind.value;
    case "double":
      return isUnsafe(kind.value) ? new Double(kind.value) : kind.value;
    case "decimal":
      return new Decimal(kind.value);
    case "timestamp":
      return fromTimestamp(kind.value);
    case "date":
      return new Day(kind.value);
    case "reference":
      return new Reference(kind.value);
    case "list":
      return kind.value.values.map(fromValue);
    case "map":
      return fromValues(kind.value.entries);
    case undefined: {
      const message = "The server sent a kind of value that this client lacks. Upgrade the client.";
      throw new NeotomaError("UNIMPLEMENTED", "UNKNOWN_FORMAT", message);
    }
  }
}

export function toValues(fields: Fields, field: string): Record<string, Value> {
  const entries = namedEntries(fields, field);
  if (entries.length > MAX_OBSERVATION_FIELDS) {
    const description = `An observation holds at most ${MAX_OBSERVATION_FIELDS} fields.`;
    throw invalid(field, description, "LIMIT_EXCEEDED");
  }
  return Object.fromEntries(
    entries.map(([name, input]) => [name, toValue(input, `${field}.${name}`)]),
  );
}

export function fromValues(values: Record<string, Value>): Record<string, FieldValue> {
  return Object.fromEntries(sortedEntries(values).map(([key, value]) => [key, fromValue(value)]));
}

export function toTimestamp(time: Date, field: string): Timestamp {
  if (!(time instanceof Date)) throw badValue(field, `Expected a Date, not ${typeName(time)}.`);
  const milliseconds = time.getTime();
  if (!(milliseconds >= YEAR_1_MS && milliseconds <= END_OF_9999_MS)) {
    throw badValue(field, "The Date is invalid, or outside the years 1 to 9999.");
  }
  const seconds = Math.floor(milliseconds / 1000);
  const extra = time instanceof PreciseDate ? time.extraNanoseconds : 0;
  const nanos = (milliseconds - seconds * 1000) * 1e6 + extra;
  return create(TimestampSchema, { seconds: BigInt(seconds), nanos });
}

export function fromTimestamp({ seconds, nanos }: Timestamp = create(TimestampSchema)): Date {
  const milliseconds = Number(seconds) * 1000 + Math.floor(nanos / 1e6);
  return nanos % 1e6 ? new PreciseDate(milliseconds, nanos % 1e6) : new Date(milliseconds);
}

/** The entries of a plain object or a Map that a caller gave, with their names checked. */
export function namedEntries(fields: Fields, field: string): [string, Input][] {
  if (!isMap(fields)) throw invalid(field, `Expected an object by name, not ${typeName(fields)}.`);
  const entries = fields instanceof Map ? [...fields] : Object.entries(fields);
  for (const [name] of entries) {
    if (Buffer.byteLength(checkedText(name, field)) > MAX_NAME_BYTES) {
      throw badValue(field, `A name or a map's key may take at most ${MAX_NAME_BYTES} bytes.`);
    }
  }
  return entries;
}

/** The entries of a decoded protobuf map, whose order on the wire means nothing. */
export function sortedEntries<T>(map: Record<string, T>): [string, T][] {
  return Object.entries(map).sort(([one], [other]) => (one < other ? -1 : 1));
}

function nested(input: unknown, field: string, depth: number): Value {
  return { $typeName: "neotoma.v1.Value", kind: kindOf(input, field, depth) };
}

function kindOf(input: unknown, field: string, depth: number): Value["kind"] {
  switch (typeof input) {
    case "string":
      return { case: "text", value: checkedText(input, field) };
    case "boolean":
      return { case: "boolean", value: input };
    case "number":
      return numberKind(input, field);
    case "bigint":
      if (BigInt.asIntN(64, input) === input) return { case: "integer", value: input };
      throw badValue(field, "The integer does not fit in 64 bits. Use a Decimal.");
    case "undefined":
      throw badValue(field, "undefined cannot be stored. Leave it out, or clear it with null.");
  }
  if (input === null) return { case: "null", value: NullValue.NULL_VALUE };
  if (input instanceof Date) return { case: "timestamp", value: toTimestamp(input, field) };
  if (input instanceof Decimal) return { case: "decimal", value: input.text };
  if (input instanceof Day) return { case: "date", value: input.text };
  if (input instanceof Reference) return { case: "reference", value: input.text };
  if (input instanceof Double) return { case: "double", value: input.value };

  const isList = Array.isArray(input) || input instanceof Set;
  if (!isList && !isMap(input)) {
    throw badValue(field, `A value of type ${typeName(input)} cannot be stored.`);
  }
  if (depth >= MAX_VALUE_DEPTH) {
    throw invalid(field, `Nested more than ${MAX_VALUE_DEPTH} deep.`, "LIMIT_EXCEEDED");
  }
  if (isList) {
    const list = create(ValueListSchema);
    list.values = Array.from(input, (element) => nested(element, field, depth + 1));
    return { case: "list", value: list };
  }
  const map = create(ValueMapSchema);
  map.entries = Object.fromEntries(
    namedEntries(input, field).map(([key, entry]) => [key, nested(entry, field, depth + 1)]),
  );
  return { case: "map", value: map };
}

function numberKind(number: number, field: string): Value["kind"] {
  if (!Number.isFinite(number)) {
    throw badValue(field, `${number} cannot be stored: numbers must be finite.`);
  }
  if (isUnsafe(number)) {
    const advice = "Use a bigint, a Decimal or a Double.";
    throw badValue(field, `${number} is not a safe integer, and may have been rounded. ${advice}`);
  }
  return Number.isInteger(number) && !Object.is(number, -0)
    ? { case: "integer", value: BigInt(number) }
    : { case: "double", value: number };
}

function isUnsafe(number: number): boolean {
  return Math.abs(number) > Number.MAX_SAFE_INTEGER;
}

function isMap(input: unknown): input is Fields {
  if (typeof input !== "object" || input === null) return false;
  // Not a comparison with Object.prototype, which differs inside a test runner's sandbox.
  const prototype = Object.getPrototypeOf(input);
  return input instanceof Map || prototype === null || Object.getPrototypeOf(prototype) === null;
}
