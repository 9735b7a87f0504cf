/** Checks on arguments, for callers that no compiler has checked. */

import { invalid, type NeotomaError } from "./errors.js";

export function checkedText(text: unknown, field: string): string {
  if (typeof text !== "string") throw badValue(field, `Expected text, not ${typeName(text)}.`);
  if (text.includes("\0")) throw badValue(field, "Text cannot hold a NUL character.");
  // Encoding would silently replace a lone surrogate.
  if (!text.isWellFormed()) throw badValue(field, "The text is not valid Unicode.");
  return text;
}

export function checkedTexts(texts: readonly string[] | undefined, field: string): string[] {
  if (texts === undefined) return [];
  if (!Array.isArray(texts)) throw invalid(field, `Expected an array, not ${typeName(texts)}.`);
  return texts.map((text) => checkedText(text, field));
}

export function checkedInteger(number: unknown, field: string, lowest: bigint, highest: bigint) {
  if (typeof number === "bigint" || Number.isSafeInteger(number)) {
    const whole = BigInt(number as bigint | number);
    if (whole >= lowest && whole <= highest) return whole;
  }
  throw invalid(field, `Expected a whole number from ${lowest} to ${highest}.`);
}

export function checkedCount(number: unknown, field: string, lowest = 0, highest = 2 ** 31 - 1) {
  return Number(checkedInteger(number, field, BigInt(lowest), BigInt(highest)));
}

export function checkedFlag(flag: unknown, field: string): boolean {
  if (flag === undefined || typeof flag === "boolean") return flag ?? false;
  throw invalid(field, "Expected true or false.");
}

/** A misspelt `dryRun` or `expectedVersion` must not pass as an ordinary write. */
export function checkOptions(options: object, known: readonly string[]): void {
  if (typeof options !== "object" || options === null) {
    throw invalid("options", `Expected an object, not ${typeName(options)}.`);
  }
  for (const name of Object.keys(options)) {
    if (!known.includes(name)) throw invalid(name, `No such option. Use ${known.join(", ")}.`);
  }
}

export function badValue(field: string, description: string): NeotomaError {
  return invalid(field, description, "INVALID_VALUE");
}

export function typeName(value: unknown): string {
  if (value === null) return "null";
  return typeof value === "object" ? (value.constructor?.name ?? "object") : typeof value;
}
