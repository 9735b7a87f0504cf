/** What gets signed: writes and bearer tokens. */

import { createHash } from "node:crypto";
import { create, toBinary } from "@bufbuild/protobuf";
import type { Timestamp } from "@bufbuild/protobuf/wkt";
import { nowUs, timestampAt } from "./clock.js";
import type { Observation } from "./gen/neotoma/v1/observation_pb.js";
import {
  type SignedWrite,
  SignedWriteSchema,
  WriteHeaderSchema,
} from "./gen/neotoma/v1/write_pb.js";
import type { Key } from "./keys.js";

const WRITE_TAG = Buffer.from("neotoma.write.v1\n");

export interface Heading {
  instanceId: string;
  space: string;
  idempotencyKey?: string;
  /** Default: now. */
  writtenAt?: Timestamp;
  /** 2 if any observation uses what the protos mark as format 2. Default: 1. */
  formatVersion?: number;
}

/** The oldest that can hold them, so that older peers sync for as long as they can. */
export function formatVersionOf(observations: readonly Observation[]): number {
  const needsFormat2 = ({ basedOn, statement }: Observation) =>
    basedOn.length > 0 ||
    statement.case === "revert" ||
    statement.case === "unrevert" ||
    (statement.case === "erase" && statement.value.observationId !== "") ||
    (statement.case === "schema" && statement.value.bookkeeping !== undefined) ||
    (statement.case === "schema" && statement.value.sequence !== undefined);
  return observations.some(needsFormat2) ? 2 : 1;
}

/** Signs observations that are salted and encoded already. */
export function signWrite(key: Key, observations: Uint8Array[], heading: Heading): SignedWrite {
  const described = create(WriteHeaderSchema, {
    ...heading,
    formatVersion: heading.formatVersion ?? 1,
    writerKey: key.publicKey,
    writtenAt: heading.writtenAt ?? timestampAt(nowUs()),
    observationHashes: observations.map((body) => createHash("sha256").update(body).digest()),
  });
  const header = toBinary(WriteHeaderSchema, described);
  const signature = key.sign(Buffer.concat([WRITE_TAG, header]));
  return create(SignedWriteSchema, { header, observations, signature });
}

/** An EdDSA JWT whose subject is the caller's public key, in hex. */
export function bearerToken(key: Key, instanceId: string, lifetimeSeconds: number): string {
  const claims = {
    sub: Buffer.from(key.publicKey).toString("hex"),
    aud: instanceId,
    exp: Math.floor(Date.now() / 1000) + lifetimeSeconds,
  };
  const signed = [{ alg: "EdDSA", typ: "JWT" }, claims]
    .map((part) => Buffer.from(JSON.stringify(part)).toString("base64url"))
    .join(".");
  return `${signed}.${Buffer.from(key.sign(Buffer.from(signed))).toString("base64url")}`;
}
