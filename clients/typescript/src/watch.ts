/**
 * Following a feed: what ends a watch, what it outlasts, and when an item counts as handled.
 *
 * A feed is an endless generator of steps. Its first step gives only the starting cursor, so a watch
 * is established once that has come. Events and messages each have one.
 */

import { checkedText } from "./checks.js";
import { CALL_OPTIONS, type CallOptions, type Connection, type Life } from "./connection.js";
import { CursorFile } from "./cursors.js";
import { hasReason, invalid, NeotomaError } from "./errors.js";
import type { Event } from "./events.js";
import { isTransient } from "./statuses.js";

const FIRST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = 2000;

export interface FeedOptions extends CallOptions {
  /** "now", the "start", or a cursor. A cursor in `cursorFile` goes before it. */
  start?: string;
  /** Hears of each failure that the watch means to outlast. */
  onRetry?: (error: NeotomaError) => void;
}

export interface FollowOptions extends FeedOptions {
  /** Keeps the watch's place from one run to the next. One consumer may use it at a time. */
  cursorFile?: string;
}
export const FOLLOW_OPTIONS = ["start", "cursorFile", "onRetry", ...CALL_OPTIONS];

export interface Step<T> {
  item?: T;
  /** Resumes just after this step. */
  cursor: string;
}
export type Feed<T> = AsyncGenerator<Step<T>, void>;

/** Items in order. Leaving the loop, `close` and the client's `close` all end it quietly. */
export class Watch<T = Event> implements AsyncIterable<T> {
  /** Resumes after the last item that was taken, and is never ahead of one that was not. */
  cursor = "";
  readonly #life: Life;
  readonly #file: CursorFile | undefined;
  readonly #items: AsyncGenerator<T, void>;

  private constructor(
    life: Life,
    file: CursorFile | undefined,
    feed: Feed<T>,
    signal?: AbortSignal,
  ) {
    this.#life = life;
    this.#file = file;
    this.#items = this.#follow(feed, signal);
  }

  /** `follows` names the feed in a cursor file, in the words of every client. */
  static async open<T>(
    connection: Connection,
    follows: string,
    { cursorFile, ...options }: FollowOptions,
    feedFrom: (options: FeedOptions) => Feed<T>,
  ): Promise<Watch<T>> {
    if (options.start !== undefined) checkedText(options.start, "start");
    if (cursorFile !== undefined && !checkedText(cursorFile, "cursorFile")) {
      throw invalid("cursorFile", "Expected a file's path.");
    }
    const life = connection.begin(options.signal);
    let file: CursorFile | undefined;
    life.signal.addEventListener("abort", () => file?.release());
    try {
      if (cursorFile) file = new CursorFile(cursorFile, follows);
      const feed = feedFrom({
        ...options,
        start: file?.saved ?? options.start,
        signal: life.signal,
      });
      const watch = new Watch(life, file, feed, options.signal);
      watch.cursor = (await feed.next()).value?.cursor ?? "";
      await file?.save(watch.cursor); // Or else a restart would begin at a later "now".
      return watch;
    } catch (error) {
      life.end();
      throw advised(error, file);
    }
  }

  /**
   * Records in the cursor file that the item in hand is handled, as asking for the next one does.
   * Call it before a `break`, which a watch cannot tell from a `throw`.
   */
  async save(): Promise<void> {
    if (!this.#file) throw invalid("cursorFile", "This watch has no cursor file to save to.");
    const { cursor } = this;
    await this.#file.save(cursor);
    if (this.#life.signal.aborted && this.#file.saved !== cursor) {
      const message = "The watch has ended, and has let go of its file. Save within the loop.";
      throw new NeotomaError("FAILED_PRECONDITION", "CLOSED", message);
    }
  }

  readonly close = (): void => this.#life.end();

  [Symbol.asyncIterator](): AsyncGenerator<T, void> {
    return this.#items;
  }

  async *#follow(feed: Feed<T>, callersSignal: AbortSignal | undefined): AsyncGenerator<T, void> {
    const { signal } = this.#life;
    try {
      for await (const { item, cursor } of feed) {
        if (signal.aborted) break;
        this.cursor = cursor;
        if (item !== undefined) yield item;
        await this.#file?.save(cursor);
      }
    } catch (error) {
      if (!signal.aborted) throw advised(error, this.#file);
    } finally {
      this.close();
    }
    callersSignal?.throwIfAborted();
  }
}

/** Outlasts an outage of any length. */
export async function persistently<T>(
  connection: Connection,
  { signal, onRetry }: FeedOptions,
  attempt: () => Promise<T>,
): Promise<T> {
  for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS)) {
    try {
      return await attempt();
    } catch (error) {
      const isFirst = pauseMs === FIRST_PAUSE_MS;
      if (signal?.aborted || !(error instanceof NeotomaError && mayResume(error, isFirst))) {
        throw error;
      }
      onRetry?.(error);
    }
    await connection.pause(pauseMs, signal);
  }
}

function mayResume(error: NeotomaError, isFirstFailure: boolean): boolean {
  // An open stream may outlive its token. If a new one is refused too, the clock is wrong.
  if (hasReason(error, "TOKEN_EXPIRED", "TOKEN_TOO_LONG_LIVED")) return isFirstFailure;
  // The server may still be counting the stream that broke.
  return isTransient(error) || hasReason(error, "TIMED_OUT", "TOO_MANY_STREAMS", "RATE_LIMITED");
}

function advised(error: unknown, file: CursorFile | undefined): unknown {
  if (file?.saved && hasReason(error, "INVALID_CURSOR", "CURSOR_NOT_IN_LOG")) {
    error.message += ` ${file.howToStartAgain}`;
  }
  return error;
}
