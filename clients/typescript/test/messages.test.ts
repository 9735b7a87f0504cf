/** Messages, and watches that keep their place in a file. */

import assert from "node:assert/strict";
import { readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { type TestContext, test } from "node:test";
import { facts, type Message, Reference } from "neotoma-client";
import { freshName, open, openAlone, Relay, register, scratchFolder, take } from "./fixtures.js";

const TALK = ["conversation", "message", "participant"];

const bodies = (messages: Message[]) => messages.map(({ body }) => body);

/** Two agents whose keys come without their names, in a space of their own. */
async function pair(t: TestContext, addressOfBob?: string) {
  const space = freshName();
  const owner = await openAlone(t, space);
  const agent = async (name: string, address?: string) =>
    open(t, { space, address, key: await register(owner, name, 0, TALK) });
  return { owner, space, ann: await agent("ann"), bob: await agent("bob", addressOfBob) };
}

test("a question reaches an inbox, and no answer is too quick for the asker", async (t) => {
  const { owner, ann, bob } = await pair(t);
  const asked = await ann.send("May I ship it?", { to: ["bob"], subject: "Release" });
  const [question] = await bob.inbox().toArray();
  assert.deepEqual(
    [question?.messageId, question?.sender, question?.tier, question?.to, question?.edited],
    [asked.messageId, "ann", "SIGNED", ["bob"], false],
  );
  await bob.send("Yes.", { replyTo: asked.messageId });
  const [answer] = await take(await ann.watchInbox({ start: asked.cursor }), 1);
  assert.deepEqual([answer?.body, answer?.replyTo, answer?.to], ["Yes.", asked.messageId, ["ann"]]);

  const conversation = asked.conversationId;
  await owner.send("Wait.", { conversation });
  const thread = await ann.messages({ conversation, newestFirst: true, pageSize: 2 }).toArray();
  assert.deepEqual(bodies(thread), ["Wait.", "Yes.", "May I ship it?"]);
  assert.deepEqual(thread[0]?.to.sort(), ["ann", "bob"]);
  assert.equal((await owner.get(conversation)).fields.subject, "Release");
  await owner.delete(conversation);
  await assert.rejects(ann.send("Why?", { conversation }), { reason: "ENTITY_DELETED" });
  await assert.rejects(ann.send("Hi", { conversation: `conversation_${"0".repeat(32)}` }), {
    reason: "ENTITY_NOT_FOUND",
  });
});

test("a message that is sent again under its idempotency key arrives once", async (t) => {
  const { ann, bob } = await pair(t);
  const options = { to: ["bob"], idempotencyKey: "once" };
  const first = await ann.send("Go.", options);
  assert.deepEqual(await ann.send("Go.", options), { ...first, replayed: true, cursor: undefined });
  await assert.rejects(ann.send("Stop.", options), { reason: "IDEMPOTENCY_KEY_REUSED" });
  assert.deepEqual(bodies(await bob.inbox().toArray()), ["Go."]);
});

test("an entity's thread is empty until it begins, and is followed through a merge", async (t) => {
  const { owner, space, ann, bob } = await pair(t);
  const { entityId: about } = await owner.store("task", { status: "open" }, { new: true });
  assert.deepEqual(await owner.messages({ about }).toArray(), []);
  const watch = await bob.watchMessages({ about });
  const begun = await owner.send("one", { about });
  const other = await ann.send("elsewhere", { to: ["bob"] });
  await owner.merge(begun.conversationId, other.conversationId);
  await ann.send("two", { conversation: other.conversationId });
  assert.deepEqual(bodies(await take(watch, 2)), ["one", "two"]);

  const outsider = open(t, { space, key: await register(owner, "outsider", 0, ["message"]) });
  await assert.rejects(outsider.messages({ about }).toArray(), /lacks read:conversation/);
  await assert.rejects(outsider.watchInbox(), { reason: "NOT_GRANTED" });
});

test("a backlog resumes at any message, even within a write, and meets what is new", async (t) => {
  const relay = await Relay.start(t);
  const { owner, ann, bob } = await pair(t, relay.address);
  const { conversationId: conversation } = await ann.send("first", { to: ["bob"] });
  const written = (body: string) =>
    facts("message", { body, conversation: new Reference(conversation) }, { new: true });
  await ann.write(["a", "b", "c"].map(written));
  const backlog = await bob.messages({ conversation }).toArray();

  const heard: Message[] = [];
  const cursors = ["start"];
  for (let round = 0; round < 4; round++) {
    const watch = await bob.watchMessages({ conversation, start: cursors.at(-1) });
    await ann.send(`new ${round}`, { conversation });
    relay.cut();
    heard.push(...(await take(watch, round < 3 ? 1 : 5)));
    cursors.push(watch.cursor);
  }
  assert.deepEqual(bodies(heard), [...bodies(backlog), "new 0", "new 1", "new 2", "new 3"]);

  // With the last one handled gone, those of its write are repeated rather than skipped.
  await owner.delete(backlog[2]?.messageId ?? "");
  const again = await take(await bob.watchMessages({ conversation, start: cursors[3] }), 3);
  assert.deepEqual(bodies(again), [backlog[1]?.body, backlog[3]?.body, "new 0"]);
});

test("a cursor file counts an item as handled once the next is asked for, or it is saved", async (t) => {
  const [client, type] = [open(t), freshName()];
  const options = { types: [type], cursorFile: join(scratchFolder(t), "new", "place") };
  (await client.watch(options)).close();
  const { results } = await client.write([0, 1, 2].map((n) => facts(type, { n }, { new: true })));
  const next = async (count: number) =>
    (await take(await client.watch(options), count)).map((event) =>
      results.findIndex(({ entityId }) => entityId === event.entityId),
    );
  assert.deepEqual(await next(2), [0, 1]);
  assert.deepEqual(await next(1), [1]);

  const watch = await client.watch({ ...options, start: "start" });
  for await (const _ of watch) {
    await Promise.all([watch.save(), watch.save()]);
    break;
  }
  const unsaved = await client.watch(options);
  assert.equal((await take(unsaved, 1))[0]?.entityId, results[2]?.entityId);
  await assert.rejects(unsaved.save(), { reason: "CLOSED" });
});

test("a cursor file has one holder, and one that is foreign or damaged is refused", async (t) => {
  const [client, folder, types] = [open(t), scratchFolder(t), [freshName()]];
  const [cursorFile, alias] = [join(folder, "place"), join(folder, "alias")];
  symlinkSync("place", alias);
  const other = open(t);
  await other.watch({ types, cursorFile: alias });
  await assert.rejects(client.watch({ types, cursorFile }), { reason: "CURSOR_FILE_IN_USE" });
  other.close();
  await assert.rejects(client.watch({ cursorFile }), {
    reason: "CURSOR_FILE",
    message: /follows thing\w+, not every event/,
  });

  const { follows } = JSON.parse(readFileSync(cursorFile, "utf8"));
  for (const content of ["", "null", JSON.stringify({ follows, cursor: "now" })]) {
    writeFileSync(cursorFile, content);
    await assert.rejects(client.watch({ types, cursorFile }), /is damaged. To start again/);
  }
  writeFileSync(cursorFile, JSON.stringify({ follows, cursor: "nonsense" }));
  await assert.rejects(client.watch({ types, cursorFile }), {
    reason: "INVALID_CURSOR",
    message: /To start again, delete/,
  });
  await assert.rejects(client.watch({ cursorFile: join(cursorFile, "below") }), {
    reason: "CURSOR_FILE",
  });
});
