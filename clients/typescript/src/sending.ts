/** Sending a message: an ordinary write of participants, a conversation and the message. */

import { checkedText, checkedTexts, checkOptions } from "./checks.js";
import { CALL_OPTIONS, type CallOptions, type Connection } from "./connection.js";
import { type Draft, facts } from "./drafts.js";
import { excerpt, hasReason, invalid, NeotomaError } from "./errors.js";
import { KEY_NAME } from "./files.js";
import { checkedEntityId, entityIdByKey, newKey } from "./identity.js";
import { checkedIdOf, findMessage, glanceAtInbox, type Message } from "./messages.js";
import { Reference } from "./scalars.js";
import { getMany, type Snapshot } from "./snapshots.js";
import type { Input } from "./values.js";
import { write } from "./writes.js";

/** With no `conversation`, `about` or `replyTo`, the message begins a new conversation. */
export interface SendOptions extends CallOptions {
  /** The names of agents, who join the conversation. */
  to?: readonly string[];
  conversation?: string;
  /** An entity's ID. Its thread begins with the first message. */
  about?: string;
  /** A message's ID. */
  replyTo?: string;
  /** Sets the conversation's subject. */
  subject?: string;
  /** Makes a retry safe, from any process. */
  idempotencyKey?: string;
}
const SEND_OPTIONS = [
  "to",
  "conversation",
  "about",
  "replyTo",
  "subject",
  "idempotencyKey",
  ...CALL_OPTIONS,
];

export interface Sent {
  messageId: string;
  conversationId: string;
  replayed: boolean;
  /** From just before the message, so a watch from here misses no answer. A replay has none. */
  cursor: string | undefined;
}

export async function send(
  connection: Connection,
  body: string,
  given: SendOptions,
): Promise<Sent> {
  const { named, idempotencyKey } = checked(body, given);
  const { about, replyTo, timeoutMs, signal } = given;
  const options = { timeoutMs, signal };
  const { cursor, watchEntityId: ownId } = await glanceAtInbox(connection, options);
  const { key, keyName } = connection.session;

  const original = replyTo === undefined ? undefined : await read(connection, replyTo, options);
  if (original && participantId(original.sender) !== ownId) named.add(original.sender);
  const existingId = given.conversation ?? original?.conversationId;
  const threadKey = about ?? newKey(key, idempotencyKey, 1);
  const conversationId = existingId ?? entityIdByKey("conversation", threadKey);

  const namedIds = [...named].map(participantId);
  const known = await getMany(connection, [conversationId, ownId, ...namedIds], options);
  const thread = known.get(conversationId);
  if (!thread && existingId) throw notFound(existingId);
  if (thread?.deleted) {
    const message = `${thread.entityId} is deleted. Restore it first.`;
    throw new NeotomaError("FAILED_PRECONDITION", "ENTITY_DELETED", message);
  }
  const names = new Set(keyName && participantId(keyName) === ownId ? [keyName, ...named] : named);
  const drafts = [
    ...[...names]
      .sort()
      .flatMap((name) => (known.has(participantId(name)) ? [] : participant(name))),
    ...joining(thread, threadKey, [ownId, ...namedIds], given),
  ];
  const fields = {
    body,
    conversation: new Reference(conversationId),
    to: references([...membersOf(thread).filter((id) => id !== ownId), ...namedIds]),
    ...(replyTo && { reply_to: new Reference(replyTo) }),
  };
  const draft = facts("message", fields, { key: newKey(key, idempotencyKey, 0) });

  let sent: Sent;
  try {
    const written = await write(connection, [...drafts, draft], { ...options, idempotencyKey });
    const { replayed, results } = written;
    const messageId = results.at(-1)?.entityId ?? "";
    sent = { messageId, conversationId, replayed, cursor: replayed ? undefined : cursor };
  } catch (error) {
    if (!hasReason(error, "IDEMPOTENCY_KEY_REUSED")) throw error;
    // The first attempt changed who is missing, so a retry is a different write.
    const { entityId } = await write(connection, [draft], { ...options, dryRun: true });
    const first = await findMessage(connection, entityId, options);
    const isSame =
      first?.conversationId === conversationId &&
      first.replyTo === replyTo &&
      (first.edited || first.body === body) &&
      [...named].every((name) => first.to.includes(name));
    if (!isSame) throw error;
    sent = { messageId: entityId, conversationId, replayed: true, cursor: undefined };
  }
  if (!known.has(ownId) && ![...names].map(participantId).includes(ownId)) {
    // The first message from a key that came without its name. Now the message tells it.
    const { sender } = await read(connection, sent.messageId, options);
    await write(connection, [participant(sender)], options);
  }
  return sent;
}

function checked(body: string, options: SendOptions) {
  checkedText(body, "body");
  checkOptions(options, SEND_OPTIONS);
  const { conversation, about, replyTo, subject, idempotencyKey = "" } = options;
  const named = new Set(checkedTexts(options.to, "to"));
  for (const name of named) {
    if (KEY_NAME.test(name)) continue;
    const rule = "1 to 64 letters, digits, '.', '_' or '-', starting with a letter or digit";
    throw invalid("to", `${excerpt(name)} is not an agent's name: ${rule}.`);
  }
  const ways = [conversation, about, replyTo].filter((way) => way !== undefined).length;
  if (ways > 1) {
    throw invalid("", "Give only one of a conversation, an entity and a message to reply to.");
  }
  if (!ways && !named.size) {
    throw invalid("to", "Name a recipient, a conversation, an entity or a message to reply to.");
  }
  if (conversation !== undefined) checkedIdOf("conversation", conversation, "conversation");
  if (replyTo !== undefined) checkedIdOf("message", replyTo, "replyTo");
  if (about !== undefined) checkedEntityId(about, "about");
  if (subject !== undefined) checkedText(subject, "subject");
  return { named, idempotencyKey: checkedText(idempotencyKey, "idempotencyKey") };
}

/** What the conversation lacks, if anything. */
function joining(
  thread: Snapshot | undefined,
  key: string,
  memberIds: string[],
  { about, subject }: SendOptions,
): Draft[] {
  const members = membersOf(thread);
  const newcomers = memberIds.filter((id) => !members.includes(id));
  const fields = new Map<string, Input>();
  if (newcomers.length) fields.set("participants", references(newcomers));
  if (subject !== undefined && thread?.fields.subject !== subject) fields.set("subject", subject);
  if (thread) {
    return fields.size ? [facts("conversation", fields, { entityId: thread.entityId })] : [];
  }
  if (about !== undefined) fields.set("about", new Reference(about));
  return [facts("conversation", fields, { key })];
}

function membersOf(thread: Snapshot | undefined): string[] {
  const members = thread?.fields.participants;
  if (!Array.isArray(members)) return [];
  return members.flatMap((member) => (member instanceof Reference ? member.entityId : []));
}

/** In order, so that a retry from any client sends the same content. */
function references(entityIds: string[]): Reference[] {
  return [...new Set(entityIds)].sort().map((id) => new Reference(id));
}

function participant(name: string): Draft {
  return facts("participant", { name }, { key: name });
}

function participantId(name: string): string {
  return entityIdByKey("participant", name);
}

async function read(connection: Connection, id: string, options: CallOptions): Promise<Message> {
  const found = await findMessage(connection, id, options);
  if (!found) throw notFound(id);
  return found;
}

function notFound(entityId: string): NeotomaError {
  const message = `There is no ${entityId}, or this key may not read it.`;
  return new NeotomaError("NOT_FOUND", "ENTITY_NOT_FOUND", message);
}
