/** The wire's enums as lower-case words, such as "facts". */

import { excerpt, invalid } from "./errors.js";

type Enum = Record<number, string>;

export type Word<E> = Lowercase<keyof E & string>;

/** A value that is newer than this client is "unspecified". */
export function wordOf<E extends Enum>(words: E, number: number): Word<E> {
  return (words[number] ?? "UNSPECIFIED").toLowerCase() as Word<E>;
}

export function numberOf(words: Enum, word: string, field: string): number {
  const known = Object.entries(words).filter(([number]) => Number(number) > 0);
  const found = known.find(([, name]) => name === String(word).toUpperCase());
  if (found) return Number(found[0]);
  const names = known.map(([, name]) => name.toLowerCase()).join(", ");
  throw invalid(field, `${excerpt(String(word))} is not one of ${names}.`);
}
