/**
 * Signed writes that overlap share a call.
 *
 * A write goes at once unless another has just gone and is not answered yet. Then it joins a batch,
 * which leaves when that answer comes, when it is full, or when its patience ends.
 *
 * This lies beneath retries and tokens: it stands in for one attempt at Write. A write that its
 * batch did not answer, for whatever reason, is sent alone in the time that it has left. The bytes
 * are the same, so that is safe, and any error is then Write's own.
 */

import type { MessageInitShape } from "@bufbuild/protobuf";
import { type Budget, remainingMs } from "./budgets.js";
import { hasReason } from "./errors.js";
import type { SignedWriteSchema } from "./gen/neotoma/v1/write_pb.js";
import type {
  BatchWriteResponse,
  WriteOutcome,
  WriteResponse,
} from "./gen/neotoma/v1/write_service_pb.js";
import { errorOf, timedOut } from "./statuses.js";

// Well under the server's limit, so that it can commit one batch while the next is signed.
const MAX_WRITES = 16;
const MAX_WRITE_BYTES = 8 * 1024;
// How long a call that is not answered keeps later writes back.
const PATIENCE_MS = 25;

export type Signed = MessageInitShape<typeof SignedWriteSchema>;

interface Waiting {
  signed: Signed;
  deadlineMs: number;
  settle(outcome?: WriteOutcome): void;
}

interface Batch {
  /** Those whose callers still wait. */
  writes: Set<Waiting>;
  timer: NodeJS.Timeout;
  /** Ends the call once they have all given up. */
  call: AbortController;
}

export class Batcher {
  #forming: Batch | undefined;
  /** The call that left last, until it is answered. */
  #ahead: { heldUntilMs: number } | undefined;
  #isOffered = true;

  constructor(
    readonly address: string,
    readonly sendAlone: (signed: Signed, budget: Budget) => Promise<WriteResponse>,
    readonly sendTogether: (writes: Signed[], budget: Budget) => Promise<BatchWriteResponse>,
  ) {}

  async write(signed: Signed, budget: Budget): Promise<WriteResponse> {
    budget.signal?.throwIfAborted();
    const batch = this.#batchFor(signed);
    if (batch) {
      const outcome = (await this.#join(batch, signed, budget))?.outcome;
      if (outcome?.case === "response") return outcome.value;
      if (outcome?.case === "failure") throw errorOf(outcome.value);
      budget.signal?.throwIfAborted();
      // A timer may fire a little early.
      if (budget.deadlineMs - performance.now() < 2) throw timedOut(this.address);
    }
    return this.#inFlight(this.sendAlone(signed, budget));
  }

  /** Undefined if the write should go now. */
  #batchFor({ header, observations = [] }: Signed): Batch | undefined {
    const sizeBytes = observations.reduce((sum, body) => sum + body.length, header?.length ?? 0);
    if (!this.#isOffered || sizeBytes > MAX_WRITE_BYTES) return undefined;
    const heldMs = (this.#ahead?.heldUntilMs ?? 0) - performance.now();
    if (!this.#forming && heldMs > 0) {
      const timer = setTimeout(() => this.#sendForming(), heldMs);
      this.#forming = { writes: new Set(), timer, call: new AbortController() };
    }
    return this.#forming;
  }

  /** Gives undefined if the batch does not answer the write, or not within its budget. */
  #join(batch: Batch, signed: Signed, budget: Budget): Promise<WriteOutcome | undefined> {
    return new Promise((resolve) => {
      const settle = (outcome?: WriteOutcome) => {
        clearTimeout(timer);
        budget.signal?.removeEventListener("abort", giveUp);
        batch.writes.delete(waiting);
        resolve(outcome);
      };
      const giveUp = () => {
        settle();
        if (!batch.writes.size && batch !== this.#forming) batch.call.abort();
      };
      const waiting = { signed, deadlineMs: budget.deadlineMs, settle };
      const timeoutMs = remainingMs(budget);
      const timer = timeoutMs && setTimeout(giveUp, timeoutMs);
      budget.signal?.addEventListener("abort", giveUp);
      if (batch.writes.add(waiting).size === MAX_WRITES) this.#sendForming();
    });
  }

  async #sendForming(): Promise<void> {
    const batch = this.#forming;
    if (!batch) return;
    this.#forming = undefined;
    clearTimeout(batch.timer);
    const writes = [...batch.writes];
    const outcomes = writes.length > 1 ? await this.#outcomes(writes, batch.call.signal) : [];
    for (const [index, waiting] of writes.entries()) waiting.settle(outcomes[index]);
  }

  async #outcomes(writes: Waiting[], signal: AbortSignal): Promise<WriteOutcome[]> {
    const signed = writes.map((waiting) => waiting.signed);
    const deadlineMs = Math.max(...writes.map((waiting) => waiting.deadlineMs));
    try {
      return (await this.#inFlight(this.sendTogether(signed, { deadlineMs, signal }))).outcomes;
    } catch (error) {
      if (hasReason(error, "UNIMPLEMENTED")) this.#isOffered = false; // The server is older.
      return [];
    }
  }

  async #inFlight<T>(call: Promise<T>): Promise<T> {
    const own = { heldUntilMs: performance.now() + PATIENCE_MS };
    this.#ahead = own;
    try {
      return await call;
    } finally {
      if (this.#ahead === own) {
        this.#ahead = undefined;
        void this.#sendForming();
      }
    }
  }
}
