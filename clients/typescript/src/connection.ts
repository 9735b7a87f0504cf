/** Calls to one server, with the handshake, the bearer token, deadlines and retries around them. */

import { setMaxListeners } from "node:events";
import type {
  DescMessage,
  DescMethod,
  DescMethodStreaming,
  DescMethodUnary,
  MessageInitShape,
  MessageShape,
} from "@bufbuild/protobuf";
import type { Transport } from "@connectrpc/connect";
import { createGrpcTransport, Http2SessionManager } from "@connectrpc/connect-node";
import { Batcher, type Signed } from "./batches.js";
import { type Budget, remainingMs } from "./budgets.js";
import { hasReason, invalid, NeotomaError } from "./errors.js";
import { InstanceService } from "./gen/neotoma/v1/instance_service_pb.js";
import { type WriteResponse, WriteService } from "./gen/neotoma/v1/write_service_pb.js";
import type { Session } from "./session.js";
import { errorFrom, isTransient, timedOut } from "./statuses.js";
import type { Tls } from "./tls.js";

const RETRY_PAUSES_MS = [50, 100, 300, 600, 1200];
// A server that has never answered is probably not running, and the caller should hear that soon.
const FIRST_CONTACT_PAUSES_MS = [100, 300];
// Notices a connection that died silently under a watch. The server allows a ping every 5 s.
const KEEPALIVE = { pingIntervalMs: 10_000, pingTimeoutMs: 10_000 };
const READS =
  /^(BatchGet|Count|Diff|Download|Explain|Get|List|LookUp|Preview|Prove|Recall|Scan|Search|Traverse|Watch|Who)/;

export interface CallOptions {
  /** Bounds each request with its retries, or the wait for a stream's first response. */
  timeoutMs?: number;
  /** Cancels the call, which then throws the signal's reason. */
  signal?: AbortSignal;
}
export const CALL_OPTIONS = ["timeoutMs", "signal"];

export interface Life {
  signal: AbortSignal;
  end(reason?: unknown): void;
}

export class Connection {
  readonly #http2: Http2SessionManager;
  readonly #transport: Transport;
  readonly #batcher: Batcher;
  readonly #closing = new AbortController();

  constructor(
    readonly session: Session,
    tls: Tls | undefined,
    readonly timeoutMs: number,
  ) {
    checkTimeout(timeoutMs);
    const baseUrl = `${tls ? "https" : "http"}://${session.address}`;
    this.#http2 = new Http2SessionManager(baseUrl, KEEPALIVE, tls);
    this.#transport = createGrpcTransport({ baseUrl, sessionManager: this.#http2 });
    setMaxListeners(0, this.#closing.signal);
    const { write, batchWrite } = WriteService.method;
    const { address, space } = session;
    this.#batcher = new Batcher(
      address,
      (value, budget) =>
        this.#sendWithToken(write, { space, write: { case: "signed", value } }, budget),
      (writes, budget) => this.#sendWithToken(batchWrite, { space, writes }, budget),
    );
  }

  get isClosed(): boolean {
    return this.#closing.signal.aborted;
  }

  close(): void {
    this.#closing.abort(new NeotomaError("FAILED_PRECONDITION", "CLOSED", "The client is closed."));
    this.#http2.abort();
  }

  /** Learns who the server is, and refuses another than the one expected. */
  async identify(options: CallOptions): Promise<void> {
    await this.#handshake(this.#budget(options));
  }

  /** Every attempt sends the same request, so a signed write that did get through is replayed. */
  unary<I extends DescMessage, O extends DescMessage>(
    method: DescMethodUnary<I, O>,
    request: MessageInitShape<I>,
    options: CallOptions,
  ): Promise<MessageShape<O>> {
    const budget = this.#budget(options);
    const pausesMs = isRepeatable(method, request) ? RETRY_PAUSES_MS : [];
    return this.#authenticated(budget, pausesMs, () =>
      this.#sendWithToken(method, request, budget),
    );
  }

  /** As `unary` would send it to Write, except that it may share a call with others. */
  write(signed: Signed, options: CallOptions): Promise<WriteResponse> {
    const budget = this.#budget(options);
    return this.#authenticated(budget, RETRY_PAUSES_MS, () => this.#batcher.write(signed, budget));
  }

  /** Leaving the iteration cancels the call. `requests` is called again if the token is refused. */
  async *stream<I extends DescMessage, O extends DescMessage>(
    method: DescMethodStreaming<I, O>,
    requests: () => AsyncIterable<MessageInitShape<I>>,
    options: CallOptions,
  ): AsyncGenerator<MessageShape<O>, void> {
    const budget = this.#budget(options);
    const pausesMs = isRepeatable(method) ? RETRY_PAUSES_MS : [];
    const { call, responses, first } = await this.#authenticated(budget, pausesMs, () =>
      this.#open(method, requests(), budget),
    );
    try {
      for (let next = first; !next.done; next = await responses.next()) yield next.value;
    } catch (error) {
      throw this.#explained(error, call.signal);
    } finally {
      call.end();
    }
  }

  /** Clients that failed together should not all come back together, so the length varies. */
  async pause(aboutMs: number, signal: AbortSignal | undefined): Promise<void> {
    const wait = this.begin(signal);
    await new Promise((resolve) => {
      const timer = setTimeout(resolve, aboutMs * (0.8 + 0.4 * Math.random()));
      wait.signal.addEventListener("abort", () => resolve(clearTimeout(timer)));
    });
    wait.end();
    this.#throwIfCancelled(signal);
  }

  /** Something that ends with the caller's signal or the client. Node 20's AbortSignal.any leaks. */
  begin(signal: AbortSignal | undefined): Life {
    this.#throwIfCancelled(signal);
    const own = new AbortController();
    const parents = signal ? [signal, this.#closing.signal] : [this.#closing.signal];
    const follow = () => end(parents.find((parent) => parent.aborted)?.reason);
    const end = (reason?: unknown) => {
      for (const parent of parents) parent.removeEventListener("abort", follow);
      own.abort(reason);
    };
    for (const parent of parents) parent.addEventListener("abort", follow);
    return { signal: own.signal, end };
  }

  async #handshake(budget: Budget): Promise<void> {
    const pausesMs = this.session.instanceId ? RETRY_PAUSES_MS : FIRST_CONTACT_PAUSES_MS;
    const { instanceId } = await this.#retrying(budget, pausesMs, () =>
      this.#send(InstanceService.method.getInfo, { space: this.session.space }, budget),
    );
    this.session.recognise(instanceId);
  }

  async #authenticated<T>(budget: Budget, pausesMs: number[], attempt: () => Promise<T>) {
    if (!this.session.instanceId) await this.#handshake(budget);
    try {
      return await this.#retrying(budget, pausesMs, attempt);
    } catch (error) {
      // The handshake explains it better, if the instance has changed.
      if (hasReason(error, "TOKEN_WRONG_AUDIENCE")) await this.#handshake(budget);
      if (!(error instanceof NeotomaError && this.session.mendToken(error))) throw error;
      return await this.#retrying(budget, pausesMs, attempt);
    }
  }

  async #retrying<T>(budget: Budget, pausesMs: number[], attempt: () => Promise<T>): Promise<T> {
    for (const pauseMs of pausesMs) {
      try {
        return await attempt();
      } catch (error) {
        if (!isTransient(error) || performance.now() + 2 * pauseMs > budget.deadlineMs) throw error;
      }
      await this.pause(pauseMs, budget.signal);
    }
    return attempt();
  }

  #sendWithToken<I extends DescMessage, O extends DescMessage>(
    method: DescMethodUnary<I, O>,
    request: MessageInitShape<I>,
    budget: Budget,
  ): Promise<MessageShape<O>> {
    return this.#send(method, request, budget, { authorization: this.session.authorization() });
  }

  async #send<I extends DescMessage, O extends DescMessage>(
    method: DescMethodUnary<I, O>,
    request: MessageInitShape<I>,
    budget: Budget,
    headers?: Record<string, string>,
  ): Promise<MessageShape<O>> {
    this.#throwIfCancelled(budget.signal);
    const { signal } = budget;
    const timeoutMs = remainingMs(budget);
    try {
      return (await this.#transport.unary(method, signal, timeoutMs, headers, request)).message;
    } catch (error) {
      throw this.#explained(error, signal);
    }
  }

  async #open<I extends DescMessage, O extends DescMessage>(
    method: DescMethodStreaming<I, O>,
    requests: AsyncIterable<MessageInitShape<I>>,
    budget: Budget,
  ) {
    const headers = { authorization: this.session.authorization() };
    const call = this.begin(budget.signal);
    // Not a gRPC deadline, which would end the whole stream.
    const timeoutMs = remainingMs(budget);
    const timer =
      timeoutMs && setTimeout(() => call.end(timedOut(this.session.address)), timeoutMs);
    try {
      const opened = await this.#transport.stream(
        method,
        call.signal,
        undefined,
        headers,
        requests,
      );
      const responses = opened.message[Symbol.asyncIterator]();
      return { call, responses, first: await responses.next() };
    } catch (error) {
      const explained = this.#explained(error, call.signal);
      call.end();
      throw explained;
    } finally {
      clearTimeout(timer);
    }
  }

  #budget({ timeoutMs = this.timeoutMs, signal }: CallOptions): Budget {
    checkTimeout(timeoutMs);
    return { deadlineMs: performance.now() + timeoutMs, signal };
  }

  #throwIfCancelled(signal: AbortSignal | undefined): void {
    signal?.throwIfAborted();
    this.#closing.signal.throwIfAborted();
  }

  #explained(error: unknown, signal: AbortSignal | undefined): unknown {
    if (signal?.aborted) return signal.reason;
    return this.isClosed ? this.#closing.signal.reason : errorFrom(error, this.session.address);
  }
}

/** Reads, uploads and signed writes. Another change that lost its reply might be made twice. */
function isRepeatable(method: DescMethod, request?: object): boolean {
  if (method.name === "Write") {
    return (request as { write?: { case?: string } }).write?.case === "signed";
  }
  return ["BatchWrite", "UploadSource"].includes(method.name) || READS.test(method.name);
}

function checkTimeout(timeoutMs: number): void {
  if (typeof timeoutMs !== "number" || !(timeoutMs > 0)) {
    throw invalid("timeoutMs", "Expected a number of milliseconds above 0, or Infinity.");
  }
}
