/** Remembers which instance answers at each address: trust on first use, one file an address. */

import { randomUUID } from "node:crypto";
import { mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";

export function readPin(path: string): string | undefined {
  try {
    return readFileSync(path, "utf8").trim() || undefined;
  } catch {
    return undefined;
  }
}

/** Another process sees a whole pin or none. */
export function writePin(path: string, instanceId: string): void {
  const draft = `${path}.${randomUUID()}`;
  try {
    mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
    writeFileSync(draft, `${instanceId}\n`);
    renameSync(draft, path);
  } catch {
    // A read-only home is no reason to refuse service.
  }
}
