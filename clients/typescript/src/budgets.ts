/** How long a request may still take, and what may cancel it. */

const LONGEST_TIMER_MS = 2 ** 31 - 1;

export interface Budget {
  deadlineMs: number;
  signal: AbortSignal | undefined;
}

/** Undefined if it is longer than a timer can wait. */
export function remainingMs({ deadlineMs }: Budget): number | undefined {
  const left = Math.max(1, Math.ceil(deadlineMs - performance.now()));
  return left > LONGEST_TIMER_MS ? undefined : left;
}
