/** What the tests share. The server is that of NEOTOMA_ADDRESS and NEOTOMA_DATA_DIR. */

import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { TestContext } from "node:test";
import { Client, type ClientOptions, Key, type Statement, type Watch } from "neotoma-client";
import { Action } from "neotoma-client/v1/access_pb";
import { AccessService } from "neotoma-client/v1/access_service_pb";

/** A name for a type, a key or a space that no other test uses. */
export function freshName(): string {
  return `thing${randomBytes(6).toString("hex")}`;
}

export function scratchFolder(t: TestContext): string {
  const folder = mkdtempSync(join(tmpdir(), "neotoma-"));
  t.after(() => rmSync(folder, { recursive: true }));
  return folder;
}

export function open(t: TestContext, options?: ClientOptions): Client {
  const client = new Client(options);
  t.after(() => client.close());
  return client;
}

/** The owner, in a new space. */
export async function openAlone(t: TestContext, space = freshName()): Promise<Client> {
  await open(t).stub(AccessService).createSpace({ name: space });
  return open(t, { space });
}

/** An erasure of an entity, one observation of it, or a source. */
export function erasure(entityType: string, entityId: string, value = {}): Statement {
  const entity = entityId ? ({ case: "entityId", value: entityId } as const) : undefined;
  return { entityType, entity, statement: { case: "erase", value } };
}

/** A new key that may read and write some types: by default, the one that is also its name. */
export async function register(
  owner: Client,
  name: string,
  maxTokenLifetimeSeconds = 0,
  types = [name],
) {
  const key = Key.generate();
  const grants = types.flatMap((entityType) =>
    [Action.READ, Action.WRITE].map((action) => ({ action, entityType })),
  );
  await owner
    .stub(AccessService)
    .registerKey({ name, publicKey: key.publicKey, grants, maxTokenLifetimeSeconds });
  return key;
}

/** Leaves the loop, which ends the watch. */
export async function take<T>(watch: Watch<T>, count: number): Promise<T[]> {
  const events = [];
  for await (const event of watch) {
    if (events.push(event) === count) break;
  }
  return events;
}

/** A TCP relay on loopback, in front of the server. */
export class Relay {
  address = "";
  /** While true, nothing that the server sends gets through. */
  isDeaf = false;
  /** Changes what the server sends. */
  alter = (chunk: Buffer) => chunk;
  readonly #sockets = new Set<Socket>();

  static async start(t: TestContext): Promise<Relay> {
    const relay = new Relay();
    const door = createServer({ noDelay: true }, (client) => relay.#serve(client));
    await once(door.listen(0, "127.0.0.1"), "listening");
    relay.address = `127.0.0.1:${(door.address() as AddressInfo).port}`;
    t.after(() => {
      door.close();
      relay.cut();
    });
    return relay;
  }

  /** Drops every connection. New ones work. */
  cut(): void {
    for (const socket of this.#sockets) socket.destroy();
    this.#sockets.clear();
    this.isDeaf = false;
  }

  #serve(client: Socket): void {
    const port = Number(process.env.NEOTOMA_ADDRESS?.split(":")[1]);
    const server = connect({ host: "127.0.0.1", port, noDelay: true });
    client.pipe(server);
    server.on("data", (chunk) => this.isDeaf || client.write(this.alter(chunk)));
    for (const socket of [client, server]) this.#sockets.add(socket.on("error", () => {}));
  }
}
