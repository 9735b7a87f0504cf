/** Watching the log. A broken stream resumes from its cursor, so no event is missed or repeated. */

import { join } from "node:path";
import { create } from "@bufbuild/protobuf";
import { checkedText, checkedTexts, checkOptions } from "./checks.js";
import type { CallOptions, Connection } from "./connection.js";
import { invalid, NeotomaError } from "./errors.js";
import { AccessService } from "./gen/neotoma/v1/access_service_pb.js";
import * as wire from "./gen/neotoma/v1/event_pb.js";
import {
  EventService,
  type WatchRequest,
  WatchRequestSchema,
  type WatchResponse,
} from "./gen/neotoma/v1/event_service_pb.js";
import { ObservationKind } from "./gen/neotoma/v1/observation_pb.js";
import { type Authorship, authorshipOf, type Kind, kindNumbers } from "./provenance.js";
import { stubOf } from "./stubs.js";
import { fromTimestamp } from "./values.js";
import { type Feed, type FeedOptions, FOLLOW_OPTIONS, persistently, Watch } from "./watch.js";
import { wordOf } from "./words.js";

/** By default a watch starts now, or where its subscription does. */
export interface WatchOptions extends FeedOptions {
  types?: readonly string[];
  entities?: readonly string[];
  kinds?: readonly Kind[];
  /** The name of a subscription, in place of the three above. */
  subscription?: string;
  /** Keeps the watch's place. `true` is the subscription's own file in the data folder. */
  cursorFile?: string | true;
}
const WATCH_OPTIONS = ["types", "entities", "kinds", "subscription", ...FOLLOW_OPTIONS];

/** What one observation did to one entity: IDs and field names, never values. */
export interface Event
  extends Authorship,
    Omit<
      wire.Event,
      "$typeName" | "$unknown" | "kind" | "writer" | "observedAt" | "recordedAt" | "referenceChange"
    > {
  kind: Kind;
  observedAt: Date;
  recordedAt: Date;
  /** The other entity's field `linkKind` began or ceased to refer to this one. */
  referenceChange: "gained" | "lost" | undefined;
}

export async function watchEvents(connection: Connection, options: WatchOptions): Promise<Watch> {
  const request = requestFor(options);
  const cursorFile =
    options.cursorFile === true
      ? await subscriptionFile(connection, request.subscription, options)
      : options.cursorFile;
  return Watch.open(connection, described(request), { ...options, cursorFile }, (from) =>
    eventFeed(connection, request, from),
  );
}

export async function* eventFeed(
  connection: Connection,
  request: WatchRequest,
  options: FeedOptions,
): Feed<Event> {
  const { watch } = stubOf(connection, EventService);
  let start = startOf(options.start);
  let responses: AsyncGenerator<WatchResponse, void> | undefined;

  async function receive(): Promise<WatchResponse> {
    const open = responses ?? watch({ ...request, start }, options);
    responses = undefined; // Unless it gives a response.
    const next = await open.next();
    if (next.done) {
      const message = `The server at ${connection.session.address} ended the stream.`;
      throw new NeotomaError("UNAVAILABLE", "UNREACHABLE", message);
    }
    responses = open;
    return next.value;
  }

  try {
    // The first response has no events.
    for (let response = await receive(); ; ) {
      const { events, cursor } = response;
      if (!events.length) yield { cursor };
      for (const event of events) {
        yield { item: eventOf(event), cursor: event === events.at(-1) ? cursor : event.cursor };
      }
      start = { case: "cursor", value: cursor };
      response = await persistently(connection, options, receive);
    }
  } finally {
    await responses?.return();
  }
}

function requestFor(options: WatchOptions): WatchRequest {
  checkOptions(options, WATCH_OPTIONS);
  const { subscription } = options;
  const scope = {
    entityTypes: checkedTexts(options.types, "types"),
    entityIds: checkedTexts(options.entities, "entities"),
    kinds: kindNumbers(options.kinds),
  };
  const request = create(WatchRequestSchema, { scope });
  if (subscription !== undefined) {
    if (!subscription || Object.values(scope).some((list) => list.length)) {
      throw invalid("subscription", "Give either a scope or a subscription's name.");
    }
    request.subscription = checkedText(subscription, "subscription");
  }
  return request;
}

function startOf(start: string | undefined): WatchRequest["start"] {
  if (start === "now") return { case: "fromNow", value: true };
  if (start === "start") return { case: "fromBeginning", value: true };
  return start === undefined ? { case: undefined } : { case: "cursor", value: start };
}

function described({ subscription, scope = create(wire.ScopeSchema) }: WatchRequest): string {
  if (subscription) return `the subscription ${subscription}`;
  const kinds = scope.kinds.map((kind) => `kind ${wordOf(ObservationKind, kind)}`);
  const names = new Set([...scope.entityTypes, ...scope.entityIds, ...kinds]);
  return [...names].sort().join(", ") || "every event";
}

/** Named for the agent's first key, so that a daemon keeps its place through a rotation. */
async function subscriptionFile(connection: Connection, name: string, options: CallOptions) {
  if (!name) throw invalid("cursorFile", "Give a path. Only a subscription has a file of its own.");
  const { agent } = await stubOf(connection, AccessService).whoAmI({}, options);
  const { dataDir, instanceId, space, key } = connection.session;
  const firstKey = Buffer.from(agent?.formerKeys[0] ?? key.publicKey).toString("hex");
  const parts = [instanceId, space, name, firstKey.slice(0, 16)];
  return join(dataDir, "cursors", parts.map(encodeURIComponent).join("@"));
}

function eventOf({ $typeName, $unknown, ...event }: wire.Event): Event {
  const changes = {
    [wire.ReferenceChange.GAINED]: "gained",
    [wire.ReferenceChange.LOST]: "lost",
  } as const;
  return {
    ...event,
    ...authorshipOf(event.writer),
    kind: wordOf(ObservationKind, event.kind),
    observedAt: fromTimestamp(event.observedAt),
    recordedAt: fromTimestamp(event.recordedAt),
    referenceChange: event.referenceChange ? changes[event.referenceChange] : undefined,
  };
}
