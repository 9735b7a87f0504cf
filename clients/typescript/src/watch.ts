/** Watching the log. A broken stream resumes from its cursor, so no event is missed or repeated. */

import { create } from "@bufbuild/protobuf";
import { checkedText, checkedTexts, checkOptions } from "./checks.js";
import { CALL_OPTIONS, type CallOptions, type Connection } from "./connection.js";
import { excerpt, hasReason, invalid, NeotomaError } from "./errors.js";
import * as wire from "./gen/neotoma/v1/event_pb.js";
import {
  EventService,
  type WatchRequest,
  WatchRequestSchema,
  type WatchResponse,
} from "./gen/neotoma/v1/event_service_pb.js";
import { ObservationKind } from "./gen/neotoma/v1/observation_pb.js";
import { type Authorship, authorshipOf, type Kind, kindName } from "./provenance.js";
import { isTransient } from "./statuses.js";
import { stubOf } from "./stubs.js";
import { fromTimestamp } from "./values.js";

const FIRST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = 2000;

export interface WatchOptions extends CallOptions {
  types?: readonly string[];
  entities?: readonly string[];
  kinds?: readonly Kind[];
  /** The name of a subscription, in place of the three above. */
  subscription?: string;
  /** "now", the "start" of the log, or a cursor. Default: now, or where the subscription starts. */
  start?: string;
  /** Hears of each failure that the watch means to outlast. */
  onRetry?: (error: NeotomaError) => void;
}
const WATCH_OPTIONS = [
  "types",
  "entities",
  "kinds",
  "subscription",
  "start",
  "onRetry",
  ...CALL_OPTIONS,
];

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

/** Events in log order. Leaving the loop, `close` and the client's `close` all end it quietly. */
export class Watch implements AsyncIterable<Event> {
  /** Resumes after the last event that was taken, and is never ahead of one that was not. */
  cursor = "";
  readonly #connection: Connection;
  readonly #request: WatchRequest;
  readonly #options: WatchOptions;
  readonly #stopping = new AbortController();
  readonly #events = this.#follow();
  #responses: AsyncGenerator<WatchResponse, void> | undefined;

  private constructor(connection: Connection, options: WatchOptions) {
    this.#connection = connection;
    this.#request = requestFor(options);
    this.#options = options;
  }

  static async open(connection: Connection, options: WatchOptions): Promise<Watch> {
    const watch = new Watch(connection, options);
    options.signal?.throwIfAborted();
    options.signal?.addEventListener("abort", watch.close);
    try {
      watch.cursor = (await watch.#nextResponse()).cursor; // The first has no events.
      return watch;
    } catch (error) {
      watch.close();
      options.signal?.throwIfAborted();
      throw error;
    }
  }

  readonly close = (): void => {
    this.#options.signal?.removeEventListener("abort", this.close);
    this.#stopping.abort();
  };

  [Symbol.asyncIterator](): AsyncGenerator<Event, void> {
    return this.#events;
  }

  get #isClosed(): boolean {
    return this.#stopping.signal.aborted || this.#connection.isClosed;
  }

  async *#follow(): AsyncGenerator<Event, void> {
    try {
      while (!this.#isClosed) {
        const { events, cursor } = await this.#nextResponseAfterAnyOutage();
        if (!events.length) this.cursor = cursor;
        for (const event of events) {
          if (this.#isClosed) break;
          this.cursor = event === events.at(-1) ? cursor : event.cursor;
          yield eventOf(event);
        }
      }
    } catch (error) {
      if (!this.#isClosed) throw error;
    } finally {
      this.close();
    }
    this.#options.signal?.throwIfAborted();
  }

  async #nextResponseAfterAnyOutage(): Promise<WatchResponse> {
    for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS)) {
      const wasOpen = this.#responses !== undefined;
      try {
        return await this.#nextResponse();
      } catch (error) {
        if (!(error instanceof NeotomaError && mayResume(error, wasOpen))) throw error;
        this.#options.onRetry?.(error);
      }
      this.#responses = undefined;
      this.#request.start = { case: "cursor", value: this.cursor };
      await this.#connection.pause(pauseMs, this.#stopping.signal);
    }
  }

  async #nextResponse(): Promise<WatchResponse> {
    this.#responses ??= stubOf(this.#connection, EventService).watch(this.#request, {
      timeoutMs: this.#options.timeoutMs,
      signal: this.#stopping.signal,
    });
    const next = await this.#responses.next();
    if (!next.done) return next.value;
    const message = `The server at ${this.#connection.session.address} ended the stream.`;
    throw new NeotomaError("UNAVAILABLE", "UNREACHABLE", message);
  }
}

function mayResume(error: NeotomaError, wasOpen: boolean): boolean {
  // A token that is refused on opening has been renewed once already, so the clock is wrong.
  if (hasReason(error, "TOKEN_EXPIRED", "TOKEN_TOO_LONG_LIVED")) return wasOpen;
  // The server may still be counting the stream that broke.
  return isTransient(error) || hasReason(error, "TIMED_OUT", "TOO_MANY_STREAMS", "RATE_LIMITED");
}

function requestFor(options: WatchOptions): WatchRequest {
  checkOptions(options, WATCH_OPTIONS);
  const { subscription, start } = options;
  const scope = {
    entityTypes: checkedTexts(options.types, "types"),
    entityIds: checkedTexts(options.entities, "entities"),
    kinds: checkedTexts(options.kinds, "kinds").map(kindNumber),
  };
  const request = create(WatchRequestSchema, { scope });
  if (subscription !== undefined) {
    if (!subscription || Object.values(scope).some((list) => list.length)) {
      throw invalid("subscription", "Give either a scope or a subscription's name.");
    }
    request.subscription = checkedText(subscription, "subscription");
  }
  if (start === "now") request.start = { case: "fromNow", value: true };
  else if (start === "start") request.start = { case: "fromBeginning", value: true };
  else if (start !== undefined)
    request.start = { case: "cursor", value: checkedText(start, "start") };
  return request;
}

function kindNumber(name: string): ObservationKind {
  const kind = ObservationKind[name.toUpperCase() as keyof typeof ObservationKind];
  if (typeof kind === "number" && kind) return kind;
  throw invalid("kinds", `${excerpt(name)} is not a kind of observation, such as "facts".`);
}

function eventOf({ $typeName, $unknown, ...event }: wire.Event): Event {
  const changes = {
    [wire.ReferenceChange.GAINED]: "gained",
    [wire.ReferenceChange.LOST]: "lost",
  } as const;
  return {
    ...event,
    ...authorshipOf(event.writer),
    kind: kindName(event.kind),
    observedAt: fromTimestamp(event.observedAt),
    recordedAt: fromTimestamp(event.recordedAt),
    referenceChange: event.referenceChange ? changes[event.referenceChange] : undefined,
  };
}
