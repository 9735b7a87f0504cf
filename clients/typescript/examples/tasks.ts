// Files a task, hears of it, and closes it. Needs a running server: `neotoma-server serve`.

import { Client, Decimal } from "neotoma-client";

const client = new Client();
const events = await client.watch({ types: ["task"] });
await client.store("task", { status: "open", budget: new Decimal("19.90") }, { new: true });

for await (const event of events) {
  const { fields, provenance } = await client.get(event.entityId);
  console.log(`${fields.status} ${fields.budget} ${provenance.status?.tier}`);
  if (fields.status === "done") break;
  await client.update(event.entityId, { status: "done" });
}
