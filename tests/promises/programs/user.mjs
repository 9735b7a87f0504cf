// Writes and reads in every way that the TypeScript client at argv[2] has, and prints what it saw.

const { Client } = await import(`${process.argv[2]}/dist/index.js`);
const { HistoryService } = await import(`${process.argv[2]}/dist/gen/neotoma/v1/history_service_pb.js`);

const [type, client] = [process.argv[3], new Client()];
const watch = await client.watch({ types: [type] });
const { entityId } = await client.store(type, { city: "London" }, { key: "ada" });
await client.update(entityId, { city: "Ghent" });

const seen = { listed: [], heard: [], logged: [] };
const snapshot = await client.get(entityId);
seen.got = [snapshot.fields.city, snapshot.provenance.city.kind];
for await (const listed of client.list(type)) seen.listed.push(listed.fields.city);
for await (const event of watch) {
  if (seen.heard.push([event.fieldsChanged[0], event.kind]) === 2) break;
}
const { entries } = await client.stub(HistoryService).listObservations({ entityId });
seen.logged = entries.map(({ observation }) => observation.statement.case !== undefined);

console.log(JSON.stringify(seen));
client.close();
