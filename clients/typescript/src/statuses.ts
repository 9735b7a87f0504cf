/** Failed calls as `NeotomaError`. */

import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import { Code, ConnectError } from "@connectrpc/connect";
import { NeotomaError, type Reason, type Status } from "./errors.js";
import type { WriteFailure } from "./gen/neotoma/v1/write_service_pb.js";

// No retry mends these, so they are told apart from an outage by Node's error codes.
const TLS_FAULTS: [RegExp, string][] = [
  [/ALTNAME/, "has a certificate for other host names"],
  [
    /CERT|UNABLE_TO_VERIFY/,
    "has a certificate that is expired or not trusted; name its file in NEOTOMA_TLS_CA",
  ],
  [/WRONG_VERSION_NUMBER|PACKET_LENGTH/, "does not use TLS; NEOTOMA_TLS=false connects without it"],
];

export function errorFrom(thrown: unknown, address: string): NeotomaError {
  if (thrown instanceof NeotomaError) return thrown;
  const failure = ConnectError.from(thrown);
  const status = statusOf(failure.code);
  const explained = fromDetails(status, failure);
  if (explained) return explained;
  if (failure.code === Code.DeadlineExceeded) return timedOut(address);

  const options = { cause: failure };
  const systemCodes = systemCodesOf(failure);
  for (const [sign, fault] of TLS_FAULTS) {
    if (sign.test(systemCodes)) {
      const message = `The server at ${address} ${fault}.`;
      return new NeotomaError("FAILED_PRECONDITION", "TLS_FAILED", message, options);
    }
  }
  if (systemCodes || isBrokenConnection(failure)) {
    // A server with TLS hangs up on a client without it.
    const message = /ECONNREFUSED|ENOTFOUND|EAI_AGAIN|UNREACH|ETIMEDOUT/.test(systemCodes)
      ? `No server answers at ${address}; start one with \`neotoma-server serve\`.`
      : `The server at ${address} hung up. If it uses TLS, set NEOTOMA_TLS_CA.`;
    return new NeotomaError("UNAVAILABLE", "UNREACHABLE", message, options);
  }
  const message =
    failure.code === Code.Unimplemented
      ? `The server at ${address} lacks this call: it is older, or it is not Neotoma.`
      : `The call to ${address} failed: ${failure.rawMessage}`;
  return new NeotomaError(status, status, message, options);
}

/** The error of one write of a batch. */
export function errorOf({ code, reason, message, faults, faultCount }: WriteFailure): NeotomaError {
  return new NeotomaError(statusOf(code), reason as Reason, message, {
    faults: faults.map(({ field, description, reason }) => ({
      field,
      description,
      reason: reason as Reason,
    })),
    faultCount,
  });
}

export function timedOut(address: string): NeotomaError {
  const message = `The server at ${address} did not answer in time.`;
  return new NeotomaError("DEADLINE_EXCEEDED", "TIMED_OUT", message);
}

export function isTransient(error: unknown): boolean {
  return (
    error instanceof NeotomaError && (error.code === "UNAVAILABLE" || error.reason === "OVERLOADED")
  );
}

/** Connect reports a cut connection under several statuses, by how far the reply had come. */
function isBrokenConnection({ code, rawMessage }: ConnectError): boolean {
  return (
    [Code.Unavailable, Code.Canceled, Code.Aborted].includes(code) ||
    /^(http\/2 stream closed|protocol error: (missing|incomplete|promised))/.test(rawMessage)
  );
}

function statusOf(code: Code): Status {
  if (code === Code.Canceled) return "CANCELLED";
  return Code[code].replace(/\B[A-Z]/g, "_$&").toUpperCase() as Status;
}

function systemCodesOf(error: unknown): string {
  if (!(error instanceof Error)) return "";
  const own = "code" in error && typeof error.code === "string" ? error.code : "";
  return `${own} ${systemCodesOf(error.cause)}`.trim();
}

function fromDetails(status: Status, failure: ConnectError): NeotomaError | undefined {
  const detail = (type: string) =>
    failure.details.flatMap((found) =>
      "type" in found && found.type === type ? [new Parts(found.value)] : [],
    )[0];
  const info = detail("google.rpc.ErrorInfo");
  if (!info) return undefined;
  const faults = (detail("google.rpc.BadRequest")?.messages(1) ?? []).map((violation) => ({
    field: violation.text(1),
    description: violation.text(2),
    reason: violation.text(3) as Reason,
  }));
  const count = info.messages(3).find((entry) => entry.text(1) === "fault_count");
  const details = { faults, faultCount: Number(count?.text(2) ?? 0) };
  return new NeotomaError(status, info.text(1) as Reason, failure.rawMessage, details);
}

/** A message's texts and messages by field number. It spares a dependency on google.rpc's stubs. */
class Parts {
  readonly #parts: [number, Uint8Array][] = [];

  constructor(encoded: Uint8Array) {
    const reader = new BinaryReader(encoded);
    while (reader.pos < reader.len) {
      const [number, wireType] = reader.tag();
      if (wireType === WireType.LengthDelimited) this.#parts.push([number, reader.bytes()]);
      else reader.skip(wireType, number);
    }
  }

  text(wanted: number): string {
    return new TextDecoder().decode(this.#parts.find(([number]) => number === wanted)?.[1]);
  }

  messages(wanted: number): Parts[] {
    return this.#parts.filter(([number]) => number === wanted).map(([, part]) => new Parts(part));
  }
}
