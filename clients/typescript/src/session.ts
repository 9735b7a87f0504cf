/** What a client knows between calls: its key, its space, the instance, and its bearer token. */

import { basename } from "node:path";
import { checkedText } from "./checks.js";
import { excerpt, invalid, NeotomaError } from "./errors.js";
import { defaultDataDir, expandHome, keyPath, pinPath } from "./files.js";
import { Key } from "./keys.js";
import { readPin, writePin } from "./pins.js";
import { bearerToken } from "./signing.js";

const DEFAULT_ADDRESS = "127.0.0.1:7411";
const ADDRESS = /^(\[[0-9A-Fa-f:.]+\]|[\w.-]+):\d{1,5}$/;
// Half of the server's cap, and renewed early, so that a clock may be well off in either direction.
const TOKEN_SECONDS = 1800;
// For a key whose tokens may not live so long. The server allows any key this much.
const SHORT_TOKEN_SECONDS = 60;

export interface SessionOptions {
  /** HOST:PORT. Default: NEOTOMA_ADDRESS, or 127.0.0.1:7411. */
  address?: string;
  /** A key, its name in the data folder, or its file's path. Default: "owner". */
  key?: Key | string;
  /** Default: NEOTOMA_SPACE, or "default". */
  space?: string;
  /** Holds keys and pins. Default: NEOTOMA_DATA_DIR, or the folder of the `neotoma` command. */
  dataDir?: string;
  /** The only instance to accept, in place of the one that is pinned for the address. */
  instanceId?: string;
}

export class Session {
  readonly address: string;
  readonly space: string;
  /** Empty until the server has said who it is. */
  instanceId = "";
  readonly dataDir: string;
  /** Probably the agent's name. A `Key` object has none. */
  readonly keyName: string | undefined;
  readonly #requiredInstanceId: string | undefined;
  #key: Key | string;
  #tokenSeconds = TOKEN_SECONDS;
  #token: { authorization: string; madeAtMs: number } | undefined;

  constructor(options: SessionOptions) {
    const { NEOTOMA_ADDRESS, NEOTOMA_SPACE } = process.env;
    this.address = checkedText(options.address || NEOTOMA_ADDRESS || DEFAULT_ADDRESS, "address");
    if (!ADDRESS.test(this.address) || !URL.canParse(`http://${this.address}`)) {
      throw invalid("address", `${excerpt(this.address)} is not of the form HOST:PORT.`);
    }
    this.space = checkedText(options.space || NEOTOMA_SPACE || "default", "space");
    this.dataDir = expandHome(checkedText(options.dataDir || defaultDataDir(), "dataDir"));
    this.#requiredInstanceId = options.instanceId;
    const { key = "owner" } = options;
    if (!(key instanceof Key) && (typeof key !== "string" || !key)) {
      throw invalid("key", "Expected a Key, a key's name or a path.");
    }
    this.#key = key;
    this.keyName = typeof key === "string" ? basename(key, ".pem") : undefined;
  }

  /** Loaded late: on a new machine, the missing server is the news, not its missing key. */
  get key(): Key {
    if (typeof this.#key === "string") this.#key = Key.load(keyPath(this.dataDir, this.#key));
    return this.#key;
  }

  authorization(): string {
    // The wall clock, since the monotonic one may stand still while a laptop sleeps.
    const nowMs = Date.now();
    if (!this.#token || Math.abs(nowMs - this.#token.madeAtMs) >= (this.#tokenSeconds * 1000) / 3) {
      const token = bearerToken(this.key, this.instanceId, this.#tokenSeconds);
      this.#token = { authorization: `Bearer ${token}`, madeAtMs: nowMs };
    }
    return this.#token.authorization;
  }

  /** Drops a token that the server has refused, if a new one would do better. */
  mendToken({ reason }: NeotomaError): boolean {
    if (reason === "TOKEN_TOO_LONG_LIVED") this.#tokenSeconds = SHORT_TOKEN_SECONDS;
    else if (reason !== "TOKEN_EXPIRED") return false;
    this.#token = undefined;
    return true;
  }

  /** Accepts the instance that answered, unless another was expected at this address. */
  recognise(instanceId: string): void {
    const path = pinPath(this.dataDir, this.address);
    const expected = this.#requiredInstanceId || this.instanceId || readPin(path);
    if (expected === undefined) {
      writePin(path, instanceId);
    } else if (expected !== instanceId) {
      let message = `The server at ${this.address} is instance ${instanceId}, not ${expected}.`;
      if (!this.#requiredInstanceId) {
        message += " If it was replaced on purpose, run `neotoma trust` for that address.";
      }
      throw new NeotomaError("FAILED_PRECONDITION", "INSTANCE_CHANGED", message);
    }
    this.instanceId = instanceId;
  }
}
