/** The client: what an agent calls. */

import type { DescService } from "@bufbuild/protobuf";
import { checkedText, checkedTexts, checkOptions } from "./checks.js";
import { CALL_OPTIONS, type CallOptions, Connection } from "./connection.js";
import { CLAIM_OPTIONS, draftOf, FACTS_OPTIONS, type FactsOptions } from "./drafts.js";
import { type WatchOptions, watchEvents } from "./events.js";
import { type GetInfoResponse, InstanceService } from "./gen/neotoma/v1/instance_service_pb.js";
import {
  type Link,
  type LinksOptions,
  links,
  type Traversal,
  type TraverseOptions,
  traverse,
} from "./graph.js";
import {
  type ChangesOptions,
  changes,
  type Explanation,
  type HistoryOptions,
  history,
  type LogEntry,
  observation,
  type WhyOptions,
  why,
} from "./history.js";
import {
  type Lease,
  type LeaseHolder,
  type LeaseHolderOptions,
  type LeaseOptions,
  leaseHolder,
  takeLease,
} from "./leases.js";
import type { Listed, Paged, PageOptions } from "./listings.js";
import {
  inbox,
  type Message,
  type MessagesOptions,
  messages,
  type Thread,
  watchInbox,
  watchMessages,
} from "./messages.js";
import {
  type CountOptions,
  count,
  type Listing,
  type ListOptions,
  type LookupOptions,
  list,
  lookup,
} from "./queries.js";
import { type Recall, type RecallOptions, recall } from "./recall.js";
import { type SearchOptions, type SearchResults, search } from "./search.js";
import { type SendOptions, type Sent, send } from "./sending.js";
import { Session, type SessionOptions } from "./session.js";
import {
  asOf,
  getMany,
  READ_OPTIONS,
  type ReadOptions,
  readWhole,
  type Snapshot,
  snapshotOf,
} from "./snapshots.js";
import {
  type Content,
  type DownloadOptions,
  downloadSource,
  getSource,
  listSources,
  readSource,
  type Source,
  type UploadOptions,
  type UploadResult,
  uploadSource,
} from "./sources.js";
import * as said from "./statements.js";
import { type Stub, stubOf } from "./stubs.js";
import { chooseTls } from "./tls.js";
import type { Fields } from "./values.js";
import type { FollowOptions, Watch } from "./watch.js";
import { type Handler, type WorkOptions, work } from "./work.js";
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

type Deciding = said.StatementOptions & said.DecideOptions;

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

  /** Links one entity to another. Linking again replaces the properties. */
  link(
    fromId: string,
    kind: string,
    toId: string,
    options: said.LinkOptions & said.DecideOptions = {},
  ): Promise<WriteResult> {
    return said.decide(this.#connection, options, (own) => said.link(fromId, kind, toId, own));
  }

  /** Ends a link. */
  unlink(fromId: string, kind: string, toId: string, options: Deciding = {}): Promise<WriteResult> {
    return said.decide(this.#connection, options, (own) => said.unlink(fromId, kind, toId, own));
  }

  /** Withdraws facts or a correction, as if they had never been observed. */
  retract(observationId: string, options: Deciding = {}): Promise<WriteResult> {
    return said.decideOnClaims(this.#connection, observationId, options, said.retraction);
  }

  /** Makes a retracted observation count again. */
  reinstate(observationId: string, options: Deciding = {}): Promise<WriteResult> {
    return said.decideOnClaims(this.#connection, observationId, options, said.reinstatement);
  }

  /** Hides an entity from lists, links and lookups. Its history stays. */
  delete(entityId: string, options: Deciding = {}): Promise<WriteResult> {
    return said.decide(this.#connection, options, (own) => said.deletion(entityId, own));
  }

  /** Brings back a deleted entity. */
  restore(entityId: string, options: Deciding = {}): Promise<WriteResult> {
    return said.decide(this.#connection, options, (own) => said.restoration(entityId, own));
  }

  /** Makes one entity a member of another. Either ID then reads as the survivor. */
  merge(fromId: string, intoId: string, options: Deciding = {}): Promise<WriteResult> {
    return said.decide(this.#connection, options, (own) => said.merge(fromId, intoId, own));
  }

  /** Takes an entity out of the one that it was merged into. */
  unmerge(entityId: string, options: Deciding = {}): Promise<WriteResult> {
    return said.decide(this.#connection, options, (own) => said.unmerge(entityId, own));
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

  /** Snapshots by the ID asked for, in that order. IDs that name no entity are left out. */
  getMany(entityIds: readonly string[], options: ReadOptions = {}): Promise<Map<string, Snapshot>> {
    return getMany(this.#connection, entityIds, options);
  }

  /** The entities of a type, or of all types, that meet every condition. */
  list(type = "", options: ListOptions = {}): Listing {
    return list(this.#connection, type, options);
  }

  /** How many entities `list` would give. */
  count(type = "", options: CountOptions = {}): Promise<number> {
    return count(this.#connection, type, options);
  }

  /** The live entities with this ID, key or identifying value, or these identifying fields. */
  lookup(identifier: string | Fields, options: LookupOptions = {}): Promise<Snapshot[]> {
    return lookup(this.#connection, identifier, options);
  }

  /** The live entities that best match words or a question, and meet every condition. */
  search(text: string, options: SearchOptions = {}): Promise<SearchResults> {
    return search(this.#connection, text, options);
  }

  /**
   * What a model should know of some words or entities, or of the time `since`, as text. With no
   * question at all, it is a briefing, whose changes are those since this key's last one.
   */
  recall(text = "", options: RecallOptions = {}): Promise<Recall> {
    return recall(this.#connection, text, options);
  }

  /** An entity's outgoing links, then its incoming ones. References count as links. */
  links(entityId: string, options: LinksOptions = {}): Paged<Link> {
    return links(this.#connection, entityId, options);
  }

  /** Everything within `depth` links. Too much is refused, never cut short. */
  traverse(entityId: string, options: TraverseOptions = {}): Promise<Traversal> {
    return traverse(this.#connection, entityId, options);
  }

  /** The `changes` of one entity and of those merged into it, with the links made to them. */
  history(entityId: string, options: HistoryOptions = {}): Paged<LogEntry> {
    return history(this.#connection, entityId, options);
  }

  /** The observations that meet every condition, in order of position. */
  changes(options: ChangesOptions = {}): Paged<LogEntry> {
    return changes(this.#connection, options);
  }

  /** One observation. Throws OBSERVATION_NOT_FOUND if there is none. */
  observation(observationId: string, options: CallOptions = {}): Promise<LogEntry> {
    return observation(this.#connection, observationId, options);
  }

  /** Every claim on a field, and the rule that picked the winner. */
  why(entityId: string, field: string, options: WhyOptions = {}): Promise<Explanation> {
    return why(this.#connection, entityId, field, options);
  }

  /** Stores a file or bytes, for observations to cite as `sourceId`. The same is stored once. */
  uploadSource(content: Content, options: UploadOptions = {}): Promise<UploadResult> {
    return uploadSource(this.#connection, content, options);
  }

  /** A source's content, once it has matched its hash. */
  readSource(sourceId: string, options: CallOptions = {}): Promise<Buffer> {
    return readSource(this.#connection, sourceId, options);
  }

  /** Writes a source's content to a path, once it has matched its hash. */
  downloadSource(sourceId: string, to: string, options: DownloadOptions = {}): Promise<Source> {
    return downloadSource(this.#connection, sourceId, to, options);
  }

  /** What is known of a source. Throws SOURCE_NOT_FOUND if there is none. */
  source(sourceId: string, options: CallOptions = {}): Promise<Source> {
    return getSource(this.#connection, sourceId, options);
  }

  /** Every source, in order of ID. */
  sources(options: PageOptions = {}): Paged<Source> {
    return listSources(this.#connection, options);
  }

  /** Writes to a conversation's other participants, and to the agents named, who join it. */
  send(body: string, options: SendOptions): Promise<Sent> {
    return send(this.#connection, body, options ?? {});
  }

  /** The messages of a conversation, or of the thread about an entity. */
  messages(options: Thread & MessagesOptions): Listed<Message> {
    return messages(this.#connection, options);
  }

  /** The messages that are addressed to this key's agent. */
  inbox(options: MessagesOptions = {}): Listed<Message> {
    return inbox(this.#connection, options);
  }

  /** A thread's messages from its "start" (the default), "now" or a cursor, then each new one. */
  watchMessages(options: Thread & FollowOptions): Promise<Watch<Message>> {
    return watchMessages(this.#connection, options);
  }

  /** As `watchMessages`, for those addressed to this key's agent. */
  watchInbox(options: FollowOptions = {}): Promise<Watch<Message>> {
    return watchInbox(this.#connection, options);
  }

  /** The watch is established when this resolves: any later write is seen. */
  watch(options: WatchOptions = {}): Promise<Watch> {
    return watchEvents(this.#connection, options);
  }

  /** Takes a lease, or throws LEASE_HELD. It runs out `seconds` after its last write. */
  takeLease(name: string, options: LeaseOptions = {}): Promise<Lease> {
    return takeLease(this.#connection, name, options);
  }

  /** Who holds a lease. Undefined if it was never taken, is released, or has run out. */
  leaseHolder(name: string, options: LeaseHolderOptions = {}): Promise<LeaseHolder | undefined> {
    return leaseHolder(this.#connection, name, options);
  }

  /**
   * Handles each entity that meets the conditions, under a lease that is kept renewed. What `handle`
   * returns is stored once, whichever workers die. If it throws, the entity is tried again later.
   */
  work(type: string, handle: Handler, options: WorkOptions = {}): Promise<void> {
    return work(this.#connection, type, handle, options);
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
