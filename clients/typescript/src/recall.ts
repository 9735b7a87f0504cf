/**
 * Recall, and the record of a key's briefings.
 *
 * A read leaves no trace on the server, so the client remembers where each key's last two briefings
 * ended, in the file that every client uses. Two, so that a briefing that is repeated before anything
 * has changed can start from the same place, and read the same.
 */

import { createHash } from "node:crypto";
import { join } from "node:path";
import { create } from "@bufbuild/protobuf";
import { checkedCount, checkedFlag, checkedText, checkedTexts, checkOptions } from "./checks.js";
import { CALL_OPTIONS, type CallOptions, type Connection } from "./connection.js";
import {
  type RecallRequest,
  RecallRequestSchema,
  RecallService,
} from "./gen/neotoma/v1/recall_service_pb.js";
import { readPin, writePin } from "./pins.js";
import type { Session } from "./session.js";
import { stubOf } from "./stubs.js";
import { toTimestamp } from "./values.js";

export interface RecallOptions extends CallOptions {
  /** The IDs of entities to tell of. */
  about?: readonly string[];
  /** Asks what has changed since a time or a cursor. */
  since?: Date | string;
  /** Default 1,500; from 100 to 20,000. */
  maxTokens?: number;
  /** For text that is no question, such as a prompt: give only what it is plainly about. */
  onlyRelevant?: boolean;
  /** Decides what is due, and what "today" means. */
  now?: Date;
  /** The time zone, in minutes east of UTC. Default: 0. */
  utcOffsetMinutes?: number;
}
const RECALL_OPTIONS = [
  "about",
  "since",
  "maxTokens",
  "onlyRelevant",
  "now",
  "utcOffsetMinutes",
  ...CALL_OPTIONS,
];

export interface Recall {
  /** For a model to read. */
  text: string;
  entityIds: string[];
  /** It can be a later `since`, or a watch's `start`. */
  cursor: string;
  /** One line for a person. */
  summary: string;
}

export async function recall(
  connection: Connection,
  question: string,
  options: RecallOptions,
): Promise<Recall> {
  const request = requestFor(question, options);
  const ask = async () => {
    const response = await stubOf(connection, RecallService).recall(request, options);
    const { text, entityIds, cursor, summary } = response;
    return { text, entityIds, cursor, summary };
  };
  if (question.trim() || request.about.length || request.onlyRelevant || request.since.case) {
    return ask();
  }
  if (!connection.session.instanceId) await connection.identify(options);
  const path = briefingsPath(connection.session);
  // The server passes over whatever is not a cursor of its log.
  request.briefingCursors = (
    readPin(path)
      ?.slice(0, 200)
      .match(/[!-~]+/g) ?? []
  ).slice(-2);
  const briefing = await ask();
  const last = request.briefingCursors.slice(-1);
  if (briefing.cursor !== last[0]) writePin(path, [...last, briefing.cursor].join(" "));
  return briefing;
}

function requestFor(text: string, options: RecallOptions): RecallRequest {
  checkOptions(options, RECALL_OPTIONS);
  const { since, maxTokens = 1500, now = new Date(), utcOffsetMinutes = 0 } = options;
  const request = create(RecallRequestSchema, {
    text: checkedText(text, "text"),
    about: checkedTexts(options.about, "about"),
    maxTokens: checkedCount(maxTokens, "maxTokens", 100, 20_000),
    onlyRelevant: checkedFlag(options.onlyRelevant, "onlyRelevant"),
    now: toTimestamp(now, "now"),
    utcOffsetMinutes: checkedCount(utcOffsetMinutes, "utcOffsetMinutes", -1439, 1439),
  });
  if (typeof since === "string") {
    request.since = { case: "sinceCursor", value: checkedText(since, "since") };
  } else if (since !== undefined) {
    request.since = { case: "sinceTime", value: toTimestamp(since, "since") };
  }
  return request;
}

function briefingsPath({ dataDir, instanceId, space, key }: Session): string {
  const whose = `${instanceId} ${space} ${Buffer.from(key.publicKey).toString("hex")}`;
  return join(dataDir, "briefings", createHash("sha256").update(whose).digest("hex").slice(0, 32));
}
