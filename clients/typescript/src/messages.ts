/**
 * Reading or following a thread or an inbox, in order.
 *
 * Following takes the backlog from a list, then the rest from a watch. One read gives the log's
 * cursor and the newest message up to it. The backlog ends with that message, however much its later
 * pages have grown, and the watch starts at that cursor. So the two meet with no gap and no overlap.
 * While a backlog lasts, a cursor also holds a place in it, in the form that every client uses.
 */

import { create } from "@bufbuild/protobuf";
import { checkedFlag, checkOptions } from "./checks.js";
import { microsecondsOf } from "./clock.js";
import type { CallOptions, Connection } from "./connection.js";
import { excerpt, hasReason, invalid, NeotomaError } from "./errors.js";
import { type Event, eventFeed } from "./events.js";
import * as wire from "./gen/neotoma/v1/conversation_service_pb.js";
import { WatchRequestSchema } from "./gen/neotoma/v1/event_service_pb.js";
import { SchemaService } from "./gen/neotoma/v1/schema_service_pb.js";
import { checkedEntityId, entityIdByKey, entityTypeOf } from "./identity.js";
import { type Listed, listed, PAGE_OPTIONS, type PageOptions, pageSizeOf } from "./listings.js";
import { type Authorship, authorshipOf } from "./provenance.js";
import { pages, stubOf } from "./stubs.js";
import { fromTimestamp } from "./values.js";
import {
  type Feed,
  type FeedOptions,
  FOLLOW_OPTIONS,
  type FollowOptions,
  persistently,
  Watch,
} from "./watch.js";

const NEWEST = { newestFirst: true, pageSize: 1 };
const BACKLOG_CURSOR = /^(\w+)\.(\d{1,18})\.(\d{1,18})\.(\w*)$/;

export interface Message extends Pick<Authorship, "tier" | "origin"> {
  messageId: string;
  conversationId: string | undefined;
  replyTo: string | undefined;
  to: string[];
  body: string;
  /** The verified writer of the observation that made the message. */
  sender: string;
  senderKey: Uint8Array;
  sentAt: Date;
  edited: boolean;
}

/** A conversation's ID, or that of the entity that the thread is about. */
export type Thread =
  { conversation: string; about?: undefined } | { about: string; conversation?: undefined };
const THREAD_OPTIONS = ["conversation", "about"];

export interface MessagesOptions extends PageOptions {
  newestFirst?: boolean;
}
const MESSAGES_OPTIONS = ["newestFirst", ...PAGE_OPTIONS];

/** A thread or, with neither of these, the caller's inbox. */
interface Mailbox {
  of?: { case: "conversationId"; value: string };
  /** An entity's thread does not exist until its first message, and until then it is empty. */
  mayNotExist?: boolean;
}

/** The messages after one, up to a time. */
interface Backlog {
  untilUs: bigint;
  afterUs: bigint;
  afterId: string;
}

export function messages(connection: Connection, options: Thread & MessagesOptions) {
  checkOptions(options, [...THREAD_OPTIONS, ...MESSAGES_OPTIONS]);
  return listing(connection, threadOf(options), options);
}

export function inbox(connection: Connection, options: MessagesOptions) {
  checkOptions(options, MESSAGES_OPTIONS);
  return listing(connection, {}, options);
}

export async function watchMessages(connection: Connection, options: Thread & FollowOptions) {
  checkOptions(options, [...THREAD_OPTIONS, ...FOLLOW_OPTIONS]);
  const thread = threadOf(options);
  const address = thread.of.value;
  return Watch.open(connection, `the thread ${address}`, options, (from) =>
    messageFeed(connection, thread, address, from),
  );
}

export async function watchInbox(connection: Connection, options: FollowOptions) {
  checkOptions(options, FOLLOW_OPTIONS);
  const address = (await glanceAtInbox(connection, options)).watchEntityId;
  return Watch.open(connection, `the inbox ${address}`, options, (from) =>
    messageFeed(connection, {}, address, from),
  );
}

/** Gives the log's cursor, and this key's participant, whose name only the server knows. */
export function glanceAtInbox(connection: Connection, options: CallOptions) {
  return listerOf(connection)(NEWEST, options);
}

export async function findMessage(connection: Connection, id: string, options: CallOptions) {
  const request = { of: { case: "messageId", value: id } } as const;
  const [found] = (await listerOf(connection)(request, options)).messages;
  return found && messageOf(found);
}

export function checkedIdOf(type: string, entityId: unknown, field: string): string {
  const checked = checkedEntityId(entityId, field);
  if (entityTypeOf(checked) === type) return checked;
  throw invalid(field, `${excerpt(checked)} is not the ID of a ${type}.`);
}

function threadOf({ conversation, about }: Thread): Required<Mailbox> {
  if ((conversation === undefined) === (about === undefined)) {
    throw invalid("", "Name the thread in one way: by its conversation, or by what it's about.");
  }
  const value =
    about === undefined
      ? checkedIdOf("conversation", conversation, "conversation")
      : entityIdByKey("conversation", checkedEntityId(about, "about"));
  return { of: { case: "conversationId", value }, mayNotExist: about !== undefined };
}

function listerOf(connection: Connection) {
  return stubOf(connection, wire.ConversationService).listMessages;
}

function listing(connection: Connection, box: Mailbox, options: MessagesOptions): Listed<Message> {
  const newestFirst = checkedFlag(options.newestFirst, "newestFirst");
  const order = { newestFirst, pageSize: pageSizeOf(options) };
  return listed(
    () => pagesOf(connection, box, order, options),
    (page) => page.messages.map(messageOf),
  );
}

async function* pagesOf(
  connection: Connection,
  { of, mayNotExist }: Mailbox,
  order: typeof NEWEST,
  options: CallOptions,
): AsyncGenerator<wire.ListMessagesResponse, void> {
  const all = pages(listerOf(connection), { of, ...order }, options);
  if (!mayNotExist) return yield* all;
  await requireGrantOn(connection, "conversation", options);
  // Taken first, so that a watch from it hears of a thread that begins now.
  const { cursor } = await glanceAtInbox(connection, options);
  const first = await all.next().catch((error: unknown) => {
    if (!hasReason(error, "ENTITY_NOT_FOUND")) throw error;
  });
  yield first?.value ?? create(wire.ListMessagesResponseSchema, { cursor });
  yield* all;
}

/** Without one, a thread or a watch would only look empty. So would a built-in schema. */
async function requireGrantOn(connection: Connection, entityType: string, options: CallOptions) {
  try {
    await stubOf(connection, SchemaService).getSchema({ entityType }, options);
  } catch (error) {
    if (!hasReason(error, "SCHEMA_NOT_FOUND")) throw error;
    const message = `This key lacks read:${entityType}. \`key create --talk\` grants what is needed.`;
    throw new NeotomaError("PERMISSION_DENIED", "NOT_GRANTED", message);
  }
}

async function* messageFeed(
  connection: Connection,
  box: Mailbox,
  address: string,
  options: FeedOptions,
): Feed<Message> {
  await requireGrantOn(connection, entityTypeOf(address), options);
  const { value: newest } = await pagesOf(connection, box, NEWEST, options).next();
  if (!newest) return;
  const { start, backlog } = beginning(options.start, newest);
  // It may have been merged into another.
  const addresses = new Set([address, newest.watchEntityId || address]);
  const live = arrivals(connection, addresses, { ...options, start });
  try {
    const cursor = (await live.next()).value?.cursor ?? start;
    if (backlog) {
      const { untilUs, afterUs, afterId } = backlog;
      yield { cursor: [cursor, untilUs, afterUs, afterId].join(".") };
      for await (const message of unread(connection, box, backlog, options)) {
        const place = [cursor, untilUs, sentAtUs(message), message.messageId];
        yield { item: messageOf(message), cursor: place.join(".") };
      }
    }
    yield { cursor };
    yield* live;
  } finally {
    await live.return();
  }
}

/** Where the watch starts, and the backlog that comes before it. */
function beginning(
  start: string | undefined,
  { cursor, messages: [newest] }: wire.ListMessagesResponse,
): { start: string; backlog?: Backlog } {
  if (start === "now") return { start: cursor };
  if (start === undefined || start === "start") {
    const backlog = newest && { untilUs: sentAtUs(newest), afterUs: 0n, afterId: "" };
    return { start: cursor, backlog };
  }
  const [, watchFrom, until = "", after = "", afterId = ""] = BACKLOG_CURSOR.exec(start) ?? [];
  if (!watchFrom) return { start };
  return { start: watchFrom, backlog: { untilUs: BigInt(until), afterUs: BigInt(after), afterId } };
}

async function* unread(
  connection: Connection,
  { of }: Mailbox,
  { untilUs, afterUs, afterId }: Backlog,
  options: FeedOptions,
): AsyncGenerator<wire.Message, void> {
  const once = listerOf(connection);
  const list: typeof once = (request) =>
    persistently(connection, options, () => once(request, options));
  // Messages of one write share a time. These came in the write of the last one handled.
  let undecided: wire.Message[] = [];
  let isPastLast = false;
  paging: for await (const page of pages(list, { of })) {
    for (const message of page.messages) {
      const us = sentAtUs(message);
      if (us > untilUs) break paging;
      if (message.messageId === afterId) {
        [undecided, isPastLast] = [[], true];
      } else if (isPastLast || us > afterUs) {
        yield* [...undecided.splice(0), message];
      } else if (us === afterUs) {
        undecided.push(message);
      }
    }
  }
  yield* undecided; // If the last one handled is gone, repeat rather than skip.
}

/** The messages that events announce. If the thread is merged, it goes on with the survivor's. */
async function* arrivals(
  connection: Connection,
  addresses: Set<string>,
  options: FeedOptions,
): Feed<Message> {
  const open = (start: string | undefined) => {
    const request = create(WatchRequestSchema, { scope: { entityIds: [...addresses] } });
    return eventFeed(connection, request, { ...options, start });
  };
  let events = open(options.start);
  try {
    for (let next = await events.next(); !next.done; ) {
      const { item: event, cursor } = next.value;
      if (event?.kind === "merge" && event.otherEntityId && !event.isTarget) {
        addresses.add(event.otherEntityId);
        await events.return();
        next = await persistently(connection, options, () => {
          events = open(event.cursor);
          return events.next();
        });
        continue;
      }
      const find = () => findMessage(connection, event?.otherEntityId ?? "", options);
      // One that has been deleted since is not found.
      const isNews = event && announcesMessage(event);
      yield { item: isNews ? await persistently(connection, options, find) : undefined, cursor };
      next = await events.next();
    }
  } finally {
    await events.return();
  }
}

function announcesMessage({ referenceChange, otherEntityId, entityType, linkKind }: Event) {
  return (
    referenceChange === "gained" &&
    entityTypeOf(otherEntityId) === "message" &&
    ["conversation.conversation", "participant.to"].includes(`${entityType}.${linkKind}`)
  );
}

function sentAtUs({ sentAt }: wire.Message): bigint {
  return sentAt ? microsecondsOf(sentAt) : 0n;
}

function messageOf(message: wire.Message): Message {
  const { writer, writerKey, tier, origin } = authorshipOf(message.sender);
  return {
    messageId: message.messageId,
    conversationId: message.conversationId || undefined,
    replyTo: message.replyTo || undefined,
    to: message.to,
    body: message.body,
    sender: writer,
    senderKey: writerKey,
    tier,
    origin,
    sentAt: fromTimestamp(message.sentAt),
    edited: message.edited,
  };
}
