/**
 * A worker for tests/leases/test_fleet.py, which says what it must do.
 *
 *     node build/test/worker.js KEY LEASE_SECONDS CLOCK_SKEW_SECONDS
 */

import { once } from "node:events";
import { Client, facts, hasReason, link } from "neotoma-client";

const [key = "", seconds, skewSeconds] = process.argv.slice(2);
const realNow = Date.now;
Date.now = () => realNow() + 1000 * Number(skewSeconds);

await new Client({ key }).work(
  "task",
  async ({ entityId }) => {
    const told = once(process.stdin.resume(), "data");
    console.log(`took ${entityId}`);
    await told;
    const result = facts("result", { by: key }, { new: true });
    const done = facts("task", { status: "done", by: key }, { entityId });
    return [result, link(result, "of", entityId), done];
  },
  {
    where: [["status", "=", "open"]],
    seconds: Number(seconds),
    onOutcome: ({ entityId }, error) =>
      console.log(hasReason(error, "LEASE_LOST") ? "lost" : (error ?? "finished"), entityId),
  },
);
