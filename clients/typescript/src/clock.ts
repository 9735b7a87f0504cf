/** A clock for `written_at`, in microseconds since 1970. */

import { create } from "@bufbuild/protobuf";
import { type Timestamp, TimestampSchema } from "@bufbuild/protobuf/wkt";

let lastUs = 0n;

/**
 * Strictly increasing, even if the system clock stalls or steps back. Claims are ordered by time,
 * so two writes that shared one would be ordered by their hashes.
 */
export function nowUs(): bigint {
  // The fine clock drifts and stops during sleep, so it only places us within the millisecond.
  const wallMs = Date.now();
  const withinUs = Math.floor((performance.timeOrigin + performance.now() - wallMs) * 1000);
  const us = BigInt(wallMs * 1000 + Math.min(Math.max(withinUs, 0), 999));
  lastUs = us > lastUs ? us : lastUs + 1n;
  return lastUs;
}

export function timestampAt(us: bigint): Timestamp {
  const nanos = Number(us % 1_000_000n) * 1000;
  return create(TimestampSchema, { seconds: us / 1_000_000n, nanos });
}

export function microsecondsOf({ seconds, nanos }: Timestamp): bigint {
  return seconds * 1_000_000n + BigInt(Math.floor(nanos / 1000));
}
