/**
 * The reason for a statement that holds no text, such as a deletion, is a source that it cites.
 *
 * A source is known by its content, and erased content is never stored again. That must not bar a
 * common reason, such as "duplicate", for ever. So words that were erased are stored anew, followed
 * by a line of blanks that makes them the one write's own.
 */

import { createHash, randomBytes } from "node:crypto";
import type { CallOptions, Connection } from "./connection.js";
import { hasReason } from "./errors.js";
import { uploadSource } from "./sources.js";

export function sourceIdOf(reason: string): string {
  return createHash("sha256").update(reason).digest("hex");
}

/** False if these words have been erased. */
export async function storeReason(connection: Connection, reason: string, options: CallOptions) {
  try {
    await upload(connection, reason, options);
    return true;
  } catch (error) {
    if (hasReason(error, "SOURCE_ERASED")) return false;
    throw error;
  }
}

/** Gives the source's ID, which is the same for a retry under an idempotency key. */
export async function storeReasonAnew(
  connection: Connection,
  reason: string,
  idempotencyKey: string,
  options: CallOptions,
): Promise<string> {
  const seed = createHash("sha256")
    .update(connection.session.key.publicKey)
    .update(idempotencyKey || randomBytes(8));
  const bits = seed.digest().readBigUInt64BE().toString(2).padStart(64, "0");
  const blanks = bits.replaceAll("0", " ").replaceAll("1", "\t");
  return (await upload(connection, `${reason}\n${blanks}`, options)).sourceId;
}

function upload(connection: Connection, text: string, { timeoutMs, signal }: CallOptions) {
  const options = { name: "reason.txt", mediaType: "text/plain", timeoutMs, signal };
  return uploadSource(connection, Buffer.from(text), options);
}
