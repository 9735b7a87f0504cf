/** The client: what an agent calls. */

import type { DescService } from "@bufbuild/protobuf";
import { checkedText, checkedTexts, checkOptions } from "./checks.js";
import { CALL_OPTIONS, type CallOptions, Connection } from "./connection.js";
import { CLAIM_OPTIONS, draftOf, FACTS_OPTIONS, type FactsOptions } from "./drafts.js";
import { type GetInfoResponse, InstanceService } from "./gen/neotoma/v1/instance_service_pb.js";
import { Listing, type ListOptions } from "./queries.js";
import { Session, type SessionOptions } from "./session.js";
import {
  asOf,
  READ_OPTIONS,
  type ReadOptions,
  readWhole,
  type Snapshot,
  snapshotOf,
} from "./snapshots.js";
import { type Stub, stubOf } from "./stubs.js";
import { chooseTls } from "./tls.js";
import type { Fields } from "./values.js";
import { Watch, type WatchOptions } from "./watch.js";
import {
  type Statement,
  type UpdateOptions,
  WRITE_OPTIONS,
  type WriteOptions,
  type WriteResult,
  write,
  writeOver,
} from "./writes.js";

export interface ClientOptions extends SessionOptions {
  /** Default: NEOTOMA_TLS, or else on for any address but loopback, and with `tlsCa`. */
  tls?: boolean;
  /** A PEM file of the certificates to trust. Default: NEOTOMA_TLS_CA, or the public ones. */
  tlsCa?: string;
  /** For calls that give none. Default: 30 seconds. */
  timeoutMs?: number;
}
const CLIENT_OPTIONS = [
  "address",
  "key",
  "space",
  "dataDir",
  "instanceId",
  "tls",
  "tlsCa",
  "timeoutMs",
];
const STORE_OPTIONS = [...FACTS_OPTIONS, ...WRITE_OPTIONS];
const UPDATE_OPTIONS = [...CLAIM_OPTIONS, "dryRun", ...CALL_OPTIONS];

/** One key's connection to one space. It connects on first use, and calls may overlap. */
export class Client {
  readonly #connection: Connection;

  constructor(options: ClientOptions = {}) {
    checkOptions(options, CLIENT_OPTIONS);
    const session = new Session(options);
    const tls = chooseTls(session.address, options.tls, options.tlsCa);
    this.#connection = new Connection(session, tls, options.timeoutMs ?? 30_000);
  }

  /** Who the server is, and how far its log has come. */
  async info(options: CallOptions = {}): Promise<GetInfoResponse> {
    const info = await this.stub(InstanceService).getInfo({}, options);
    this.#connection.session.recognise(info.instanceId);
    return info;
  }

  /** Writes one observation: `facts` and `write` in one call. */
  async store(
    type: string,
    fields: Fields,
    options: FactsOptions & WriteOptions = {},
  ): Promise<WriteResult> {
    checkOptions(options, STORE_OPTIONS);
    return write(this.#connection, [draftOf("facts", type, fields, options)], options);
  }

  /** Signs and stores observations, all of them or none. */
  async write(statements: readonly Statement[], options: WriteOptions = {}): Promise<WriteResult> {
    checkOptions(options, WRITE_OPTIONS);
    return write(this.#connection, statements, options);
  }

  /**
   * Reads an entity, then sets fields in place of the claims read, which settles their conflicts.
   * A claim that arrives in between was not seen, so it still stands.
   */
  async update(
    entityId: string,
    fields: Fields,
    options: UpdateOptions = {},
  ): Promise<WriteResult> {
    checkOptions(options, UPDATE_OPTIONS);
    return writeOver(this.#connection, "facts", entityId, fields, options);
  }

  /** As `update`, but the values outrank ordinary facts until corrected again or retracted. */
  async correct(
    entityId: string,
    fields: Fields,
    options: Omit<UpdateOptions, "remove"> = {},
  ): Promise<WriteResult> {
    checkOptions(options, UPDATE_OPTIONS);
    return writeOver(this.#connection, "correction", entityId, fields, options);
  }

  /** One entity's snapshot, or its survivor's. Throws ENTITY_NOT_FOUND if there is none. */
  async get(entityId: string, options: ReadOptions = {}): Promise<Snapshot> {
    checkOptions(options, READ_OPTIONS);
    const request = {
      entityId: checkedText(entityId, "entityId"),
      asOf: asOf(options),
      fields: checkedTexts(options.fields, "fields"),
    };
    return snapshotOf(await readWhole(this.#connection, request, options));
  }

  /** The entities of a type, or of all types, that meet every condition. */
  list(type = "", options: ListOptions = {}): Listing {
    return new Listing(this.#connection, type, options);
  }

  /** The watch is established when this resolves: any later write is seen. */
  watch(options: WatchOptions = {}): Promise<Watch> {
    return Watch.open(this.#connection, options);
  }

  /** A generated service, with this client's token, space, deadlines, retries and errors. */
  stub<S extends DescService>(service: S): Stub<S> {
    return stubOf(this.#connection, service);
  }

  /** Ends every call and watch. An idle client does not keep the process alive. */
  close(): void {
    this.#connection.close();
  }
}
