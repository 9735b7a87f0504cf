/**
 * An agent that a test drives: one JSON command on each line of its input, and one JSON reply on
 * each line of its output. It ends with its input, and a failure ends it with status 1.
 *
 *     node build/test/agent.js KEY TYPE
 *
 * KEY is a key's name or path, and the server is that of NEOTOMA_ADDRESS and NEOTOMA_DATA_DIR.
 * It opens one watch on TYPE, which lasts through any restart, and prints {"ready": true}.
 *
 *     {"store": KEY, "fields": {NAME: VALUE}}  →  {"entity_id", "observation_id", "position"}
 *     {"hear": COUNT}   →  {"events": [{"position", "observation_id", "writer", "tier"}]}
 *     {"get": ENTITY_ID}  →  {"version", "fields": {NAME: VALUE}, "provenance": {NAME: EVENT}}
 *
 * `hear` waits for the next COUNT events. A VALUE is a `neotoma.v1.Value` in protobuf's JSON form,
 * and passes through the client's native values on its way in and out.
 */

import { createInterface } from "node:readline";
import { fromJson, type JsonValue, toJson } from "@bufbuild/protobuf";
import { Client, type Event, fromValue, type Provenance, toValue } from "neotoma-client";
import { ValueSchema } from "neotoma-client/v1/value_pb";

type Command =
  { store: string; fields: Record<string, JsonValue> } | { hear: number } | { get: string };

const [key, type = ""] = process.argv.slice(2);
const client = new Client({ key });
const events = (await client.watch({ types: [type] }))[Symbol.asyncIterator]();

async function obey(command: Command): Promise<object> {
  if ("store" in command) {
    const fields = mapped(command.fields, (value) => fromValue(fromJson(ValueSchema, value)));
    const { entityId, observationId, position } = await client.store(type, fields, {
      key: command.store,
    });
    return { entity_id: entityId, observation_id: observationId, position: Number(position) };
  }
  if ("hear" in command) {
    const heard = [];
    while (heard.length < command.hear) {
      const next = await events.next();
      if (next.done) throw new Error("The watch ended.");
      heard.push(described(next.value));
    }
    return { events: heard };
  }
  const { version, fields, provenance } = await client.get(command.get);
  return {
    version: Number(version),
    fields: mapped(fields, (value) => toJson(ValueSchema, toValue(value))),
    provenance: mapped(provenance, described),
  };
}

function described({ position, observationId, writer, tier }: Event | Provenance) {
  return { position: Number(position), observation_id: observationId, writer, tier };
}

function mapped<From, To>(record: Record<string, From>, change: (entry: From) => To) {
  return Object.fromEntries(Object.entries(record).map(([name, entry]) => [name, change(entry)]));
}

console.log(JSON.stringify({ ready: true }));
for await (const line of createInterface({ input: process.stdin })) {
  console.log(JSON.stringify(await obey(JSON.parse(line))));
}
client.close();
