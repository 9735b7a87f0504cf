/**
 * Times writes through the client against bare stubs that sign, and prints JSON.
 *
 *     node build/bench/writes.js [ROUNDS] [WRITES_PER_ROUND]
 *
 * It writes as the owner to the cleartext server of NEOTOMA_ADDRESS and NEOTOMA_DATA_DIR.
 */

import { createHash, createPrivateKey, randomBytes, randomUUID, sign } from "node:crypto";
import { readFileSync } from "node:fs";
import { create, toBinary } from "@bufbuild/protobuf";
import { timestampNow } from "@bufbuild/protobuf/wkt";
import { createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import { bearerToken, Client, Key } from "neotoma-client";
import { ObservationSchema } from "neotoma-client/v1/observation_pb";
import { WriteHeaderSchema } from "neotoma-client/v1/write_pb";
import { WriteService } from "neotoma-client/v1/write_service_pb";

const TYPE = "bench_typescript";
const [rounds = 20, writes = 100] = process.argv.slice(2).map(Number);
const { NEOTOMA_ADDRESS, NEOTOMA_DATA_DIR } = process.env;
if (!NEOTOMA_ADDRESS || !NEOTOMA_DATA_DIR)
  throw new Error("Set NEOTOMA_ADDRESS and NEOTOMA_DATA_DIR.");

const privateKey = createPrivateKey(readFileSync(`${NEOTOMA_DATA_DIR}/keys/owner.pem`));
const key = new Key(privateKey);
const client = new Client({ key, space: "default" });
const { instanceId } = await client.info();
const stub = createClient(
  WriteService,
  createGrpcTransport({ baseUrl: `http://${NEOTOMA_ADDRESS}` }),
);
const headers = { authorization: `Bearer ${bearerToken(key, instanceId, 1800)}` };

function throughLayer(rank: number) {
  const fields = { title: "Renew the lease", status: "open", rank, score: 0.5, urgent: true };
  return client.store(TYPE, fields, { key: randomUUID() });
}

function throughBareStubs(rank: number) {
  const fields = {
    title: { kind: { case: "text", value: "Renew the lease" } },
    status: { kind: { case: "text", value: "open" } },
    rank: { kind: { case: "integer", value: BigInt(rank) } },
    score: { kind: { case: "double", value: 0.5 } },
    urgent: { kind: { case: "boolean", value: true } },
  } as const;
  const observation = create(ObservationSchema, {
    salt: randomBytes(16),
    entityType: TYPE,
    entity: { case: "key", value: randomUUID() },
    statement: { case: "facts", value: { fields } },
  });
  const body = toBinary(ObservationSchema, observation);
  const described = create(WriteHeaderSchema, {
    formatVersion: 1,
    instanceId,
    space: "default",
    writerKey: key.publicKey,
    writtenAt: timestampNow(),
    observationHashes: [createHash("sha256").update(body).digest()],
  });
  const header = toBinary(WriteHeaderSchema, described);
  const signature = sign(
    null,
    Buffer.concat([Buffer.from("neotoma.write.v1\n"), header]),
    privateKey,
  );
  const value = { header, observations: [body], signature };
  return stub.write({ space: "default", write: { case: "signed", value } }, { headers });
}

/** The median write of one round, in milliseconds. */
async function round(write: (rank: number) => Promise<unknown>): Promise<number> {
  const timesMs = [];
  for (let rank = 0; rank < writes; rank++) {
    const startMs = performance.now();
    await write(rank);
    timesMs.push(performance.now() - startMs);
  }
  return median(timesMs);
}

function median(numbers: number[]): number {
  return numbers.toSorted((one, other) => one - other)[numbers.length >> 1] ?? Number.NaN;
}

await round(throughLayer); // Warms up both, and the server.
await round(throughBareStubs);
const pairs = [];
for (let index = 0; index < rounds; index++) {
  // Each goes first in every other round, so that a drift favours neither.
  pairs.push(
    index % 2
      ? { layer: await round(throughLayer), bare: await round(throughBareStubs) }
      : { bare: await round(throughBareStubs), layer: await round(throughLayer) },
  );
}
const figures = {
  rounds,
  writes_per_round: writes,
  bare_ms: median(pairs.map(({ bare }) => bare)),
  layer_ms: median(pairs.map(({ layer }) => layer)),
  ratio: median(pairs.map(({ layer, bare }) => layer / bare)),
};
console.log(JSON.stringify(figures));
client.close();
