/** The IDs and keys that a client can work out for itself. docs/wire.md defines them. */

import { createHash, randomBytes } from "node:crypto";
import { checkedText } from "./checks.js";
import { excerpt, invalid, type Reason } from "./errors.js";
import type { Key } from "./keys.js";

export function checkedEntityId(entityId: unknown, field: string, reason?: Reason): string {
  const text = checkedText(entityId, field);
  if (/^[a-z][a-z0-9_]*_[0-9a-f]{32}$/.test(text)) return text;
  const description = `${excerpt(text)} is not an entity's ID: a type, _ and 32 hex digits.`;
  throw invalid(field, description, reason);
}

export function entityTypeOf(entityId: string): string {
  return entityId.slice(0, -33);
}

/** For agents' names and IDs. Other keys may hold characters that the server's Unicode lacks. */
export function entityIdByKey(type: string, key: string): string {
  const named = `neotoma.entity.v1\n${type}\0key\0${key.normalize("NFC")}`;
  return `${type}_${createHash("sha256").update(named).digest("hex").slice(0, 32)}`;
}

/** Under an idempotency key, a retry mints the same key in any client, and so is a replay. */
export function newKey(key: Key, idempotencyKey: string, index: number): string {
  return createHash("sha256")
    .update("neotoma.new.v1\n")
    .update(key.publicKey)
    .update(`${index}\n`)
    .update(idempotencyKey || randomBytes(32))
    .digest("hex")
    .slice(0, 32);
}
