/** Ed25519 keys and their files: PKCS #8 PEM, which only the file's owner may read. */

import * as crypto from "node:crypto";
import * as fs from "node:fs";
import { dirname } from "node:path";
import { invalid, messageOf, NeotomaError } from "./errors.js";
import { expandHome, pemText } from "./files.js";

export class Key {
  readonly #privateKey: crypto.KeyObject;
  /** 32 bytes. */
  readonly publicKey: Uint8Array;

  constructor(privateKey: crypto.KeyObject) {
    if (privateKey?.type !== "private" || privateKey.asymmetricKeyType !== "ed25519") {
      throw invalid("key", "Expected an Ed25519 private key.");
    }
    this.#privateKey = privateKey;
    const described = crypto.createPublicKey(privateKey).export({ type: "spki", format: "der" });
    this.publicKey = new Uint8Array(described.subarray(-32));
  }

  static generate(): Key {
    return new Key(crypto.generateKeyPairSync("ed25519").privateKey);
  }

  static load(path: string): Key {
    let saved: Buffer;
    try {
      saved = fs.readFileSync(expandHome(path));
    } catch (error) {
      throw keyFileError(`Cannot read the key file ${path}: ${messageOf(error)}.`);
    }
    try {
      // With no passphrase, OpenSSL may ask for one on the terminal.
      return new Key(crypto.createPrivateKey({ key: pemText(saved), passphrase: "" }));
    } catch {
      throw keyFileError(`${path} is not an unencrypted Ed25519 private key in PEM format.`);
    }
  }

  /** Writes the file whole and durably, or not at all. Never replaces another. */
  save(path: string): void {
    const target = expandHome(path);
    const draft = `${target}.${crypto.randomUUID()}`;
    const pem = this.#privateKey.export({ type: "pkcs8", format: "pem" });
    try {
      fs.mkdirSync(dirname(target), { recursive: true, mode: 0o700 });
      try {
        fs.writeFileSync(draft, pem, { mode: 0o600, flag: "wx", flush: true });
        fs.linkSync(draft, target);
      } finally {
        fs.rmSync(draft, { force: true });
      }
      syncFolder(dirname(target));
    } catch (error) {
      throw keyFileError(`Cannot create the key file ${path}: ${messageOf(error)}.`);
    }
  }

  sign(message: Uint8Array): Uint8Array {
    return crypto.sign(null, message, this.#privateKey);
  }
}

function syncFolder(folder: string): void {
  if (process.platform === "win32") return; // It cannot open a folder.
  const descriptor = fs.openSync(folder, "r");
  try {
    fs.fsyncSync(descriptor);
  } finally {
    fs.closeSync(descriptor);
  }
}

function keyFileError(message: string): NeotomaError {
  return new NeotomaError("UNAUTHENTICATED", "KEY_FILE", message);
}
