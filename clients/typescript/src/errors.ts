/** The one error that the client throws. */

import type { Code } from "@connectrpc/connect";
import type { ErrorReason } from "./gen/neotoma/v1/error_pb.js";

/** A failure that the client finds for itself. */
type LocalReason =
  | "CLOSED"
  | "CURSOR_FILE"
  | "CURSOR_FILE_IN_USE"
  | "FILE_EXISTS"
  | "HASH_MISMATCH"
  | "INSTANCE_CHANGED"
  | "INVALID_FILE"
  | "KEY_FILE"
  | "LEASE_HELD"
  | "LEASE_LOST"
  | "SERVER_TOO_OLD"
  | "TIMED_OUT"
  | "TLS_CA_FILE"
  | "TLS_FAILED"
  | "TYPE_IN_USE"
  | "UNREACHABLE";

type SnakeCase<Name extends string> = Name extends `${infer First}${infer Rest}`
  ? `${Uppercase<First>}${Rest extends Uncapitalize<Rest> ? "" : "_"}${SnakeCase<Rest>}`
  : "";

/** The name of a gRPC status, such as "INVALID_ARGUMENT". */
export type Status = SnakeCase<Exclude<keyof typeof Code, "Canceled">> | "CANCELLED";

/** Why a call failed. A failure that has no reason of its own repeats its status. */
export type Reason = Exclude<keyof typeof ErrorReason, "UNSPECIFIED"> | LocalReason | Status;

/** One thing wrong with a request. `field` is a path, such as "observations[1].fields.due". */
export interface Fault {
  field: string;
  description: string;
  reason: Reason;
}

/** A call failed, on the server or before it was sent. */
export class NeotomaError extends Error {
  override readonly name = "NeotomaError";
  /** May be cut short; `faultCount` is the full count. */
  readonly faults: readonly Fault[];
  readonly faultCount: number;

  constructor(
    readonly code: Status,
    readonly reason: Reason,
    message: string,
    details: ErrorOptions & { faults?: Fault[]; faultCount?: number } = {},
  ) {
    super(message, details);
    this.faults = details.faults ?? [];
    this.faultCount = Math.max(details.faultCount ?? 0, this.faults.length);
  }
}

/** Refuses bad input in the shape in which the server would. */
export function invalid(
  field: string,
  description: string,
  reason: Reason = "INVALID_REQUEST",
): NeotomaError {
  const message = field ? `${field}: ${description}` : description;
  const faults = [{ field, description, reason }];
  return new NeotomaError("INVALID_ARGUMENT", reason, message, { faults });
}

export function hasReason(error: unknown, ...reasons: Reason[]): error is NeotomaError {
  return error instanceof NeotomaError && reasons.includes(error.reason);
}

/** Quotes a user's text in a message. */
export function excerpt(text: string): string {
  return JSON.stringify(text.length > 60 ? `${text.slice(0, 60)}…` : text);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
