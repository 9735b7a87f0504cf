/** Where the files are that the `neotoma` command and every client share. */

import { homedir } from "node:os";
import { join } from "node:path";

export const KEY_NAME = /^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$/;

export function defaultDataDir(): string {
  const { NEOTOMA_DATA_DIR, LOCALAPPDATA, XDG_DATA_HOME } = process.env;
  if (NEOTOMA_DATA_DIR) return expandHome(NEOTOMA_DATA_DIR);
  if (process.platform === "win32") {
    return join(LOCALAPPDATA || join(homedir(), "AppData", "Local"), "neotoma", "neotoma");
  }
  const usual = process.platform === "darwin" ? "Library/Application Support" : ".local/share";
  return join(XDG_DATA_HOME?.trim() || join(homedir(), usual), "neotoma");
}

/** A key is given by its name in the data folder, or by its path. */
export function keyPath(dataDir: string, key: string): string {
  const isName = KEY_NAME.test(key) && !key.endsWith(".pem");
  return isName ? join(dataDir, "keys", `${key}.pem`) : expandHome(key);
}

export function pinPath(dataDir: string, address: string): string {
  return join(dataDir, "pins", encodeURIComponent(address));
}

export function expandHome(path: string): string {
  return /^~($|[/\\])/.test(path) ? join(homedir(), path.slice(1)) : path;
}

/** Such as "ENOENT". Empty for any other kind of failure. */
export function systemCodeOf(error: unknown): string {
  const code = (error as NodeJS.ErrnoException | undefined)?.code;
  return typeof code === "string" ? code : "";
}

/** PEM as editors save it: PowerShell writes UTF-16, and Notepad a byte order mark. */
export function pemText(saved: Buffer): string {
  const mark = saved.subarray(0, 2).toString("hex");
  return new TextDecoder({ fffe: "utf-16le", feff: "utf-16be" }[mark] ?? "utf-8").decode(saved);
}
