/**
 * A consumer's place, kept in a file that only one consumer may hold at a time.
 *
 * The file and its lock are those of the Python and Go clients, so any of them can take over from
 * another. It names what it follows, since another stream's cursor would skip events silently.
 */

import { spawnSync } from "node:child_process";
import * as fs from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { promisify } from "node:util";
import { messageOf, NeotomaError } from "./errors.js";
import { expandHome, systemCodeOf } from "./files.js";

// Far more than a cursor and the largest scope take.
const MAX_FILE_BYTES = 1024 * 1024;
// Flags that lock a file as they open it. Node passes them on, but has no names for them.
const LOCKING_FLAGS: Partial<Record<NodeJS.Platform, number>> = {
  darwin: 0x20 | fs.constants.O_NONBLOCK,
  freebsd: 0x20 | fs.constants.O_NONBLOCK,
  openbsd: 0x20 | fs.constants.O_NONBLOCK,
  win32: 0x1000_0000,
};

const fsync = promisify(fs.fsync);

/** Holds the file from now until `release`, or until the process ends, however it ends. */
export class CursorFile {
  saved: string | undefined;
  #path: string;
  readonly #follows: string;
  #holder: number | undefined;
  #saving: Promise<unknown> = Promise.resolve();

  constructor(path: string, follows: string) {
    this.#path = resolve(expandHome(path));
    this.#follows = follows;
    try {
      fs.mkdirSync(dirname(this.#path), { recursive: true, mode: 0o700 });
      this.#path = withoutLinks(this.#path);
      // Not the file itself, which each save replaces.
      this.#holder = openLocked(`${this.#path}.lock`);
      if (this.#holder === undefined) throw this.#inUse();
      this.saved = this.#read();
    } catch (error) {
      this.release();
      throw this.#unusable(error);
    }
  }

  get howToStartAgain(): string {
    return `To start again, delete ${this.#path}, and give a \`start\`.`;
  }

  /** After any crash, the file holds this cursor or an earlier one, whole. */
  save(cursor: string): Promise<void> {
    const saving = this.#saving.then(() => this.#replace(cursor));
    this.#saving = saving.catch(() => {});
    return saving;
  }

  release(): void {
    if (this.#holder !== undefined) fs.closeSync(this.#holder);
    this.#holder = undefined;
  }

  /** Only the flush is awaited. Once released, the file and its draft may be another's. */
  async #replace(cursor: string): Promise<void> {
    if (cursor === this.saved || this.#holder === undefined) return;
    const draftPath = `${this.#path}.draft`;
    try {
      const draft = fs.openSync(draftPath, "w");
      try {
        fs.writeFileSync(draft, `${JSON.stringify({ follows: this.#follows, cursor })}\n`);
        await fsync(draft);
      } finally {
        fs.closeSync(draft);
      }
      if (this.#holder === undefined) return;
      fs.renameSync(draftPath, this.#path);
    } catch (error) {
      throw this.#unusable(error);
    }
    this.saved = cursor;
  }

  #read(): string | undefined {
    const found = fs.statSync(this.#path, { throwIfNoEntry: false });
    if (!found) return undefined;
    if (!found.isFile()) throw new Error("it is not a regular file");
    const { follows, cursor } = parsed(
      found.size > MAX_FILE_BYTES ? "" : fs.readFileSync(this.#path, "utf8"),
    );
    if (follows === this.#follows && isPlausible(cursor)) return cursor;
    const problem =
      typeof follows === "string" && follows !== this.#follows
        ? `follows ${follows.slice(0, 200)}, not ${this.#follows.slice(0, 200)}`
        : "is damaged";
    const message = `The cursor file ${problem}. ${this.howToStartAgain}`;
    throw new NeotomaError("FAILED_PRECONDITION", "CURSOR_FILE", message);
  }

  #inUse(): NeotomaError {
    const advice = "Stop it, or give each a `cursorFile` of its own.";
    const message = `Another consumer is using the cursor file ${this.#path}. ${advice}`;
    return new NeotomaError("FAILED_PRECONDITION", "CURSOR_FILE_IN_USE", message);
  }

  #unusable(cause: unknown): NeotomaError {
    if (cause instanceof NeotomaError) return cause;
    const message = `Cannot use the cursor file ${this.#path}: ${messageOf(cause)}.`;
    return new NeotomaError("FAILED_PRECONDITION", "CURSOR_FILE", message, { cause });
  }
}

/** A descriptor that holds the file's `flock`, or undefined if somebody else does. */
function openLocked(path: string): number | undefined {
  const locking = LOCKING_FLAGS[process.platform];
  let holder: number;
  try {
    holder = fs.openSync(path, fs.constants.O_WRONLY | fs.constants.O_CREAT | (locking ?? 0));
  } catch (error) {
    if (locking && ["EAGAIN", "EBUSY"].includes(systemCodeOf(error))) return undefined;
    throw error;
  }
  if (locking) return holder;
  // Node has no flock. The lock belongs to the open file, so it outlives the child that takes it.
  const { status, stderr, error } = spawnSync("flock", ["-n", "3"], {
    stdio: ["ignore", "ignore", "pipe", holder],
    encoding: "utf8",
  });
  if (status === 0) return holder;
  fs.closeSync(holder);
  if (status === 1 && !stderr) return undefined;
  const cause = error?.message ?? stderr.trim();
  throw new Error(`locking it takes the flock program of util-linux or BusyBox (${cause})`);
}

/** Every name of one file must lead to one lock, even if the file is yet to be made. */
function withoutLinks(path: string): string {
  try {
    return fs.realpathSync(path);
  } catch (error) {
    if (systemCodeOf(error) !== "ENOENT") throw error;
  }
  const folder = fs.realpathSync(dirname(path));
  const isLink = fs.lstatSync(path, { throwIfNoEntry: false })?.isSymbolicLink();
  return isLink
    ? withoutLinks(resolve(folder, fs.readlinkSync(path)))
    : join(folder, basename(path));
}

function parsed(text: string): { follows?: unknown; cursor?: unknown } {
  try {
    return JSON.parse(text) ?? {};
  } catch {
    return {};
  }
}

/** The server judges the rest. A word such as "now" must not pass for a cursor. */
function isPlausible(cursor: unknown): cursor is string {
  return typeof cursor === "string" && /^(?!(now|start)$)[ -~]+$/.test(cursor);
}
