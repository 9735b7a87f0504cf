/** Whether a connection uses TLS, and whom it trusts. */

import { X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { BlockList, isIP } from "node:net";
import { excerpt, invalid, messageOf } from "./errors.js";
import { expandHome, pemText } from "./files.js";

export interface Tls {
  /** PEM. Without it, the public authorities are trusted. */
  ca?: string[];
}

const LOOPBACK = new BlockList();
LOOPBACK.addSubnet("127.0.0.0", 8);
LOOPBACK.addAddress("::1", "ipv6");

/** `undefined` means cleartext. Arguments go before the environment. */
export function chooseTls(address: string, wanted?: boolean, caFile?: string): Tls | undefined {
  if (wanted !== undefined && typeof wanted !== "boolean") {
    throw invalid("tls", "Expected true or false.");
  }
  if (wanted === false && caFile) throw invalid("tlsCa", "It has no use with TLS turned off.");
  const switched = wanted ?? (caFile ? true : switchInEnvironment());
  const trusted = caFile || process.env.NEOTOMA_TLS_CA;
  if (!(switched ?? (Boolean(trusted) || !isLoopback(address)))) return undefined;
  return trusted ? { ca: certificatesIn(expandHome(trusted)) } : {};
}

function switchInEnvironment(): boolean | undefined {
  const text = process.env.NEOTOMA_TLS;
  if (!text) return undefined;
  if (/^(1|true|yes|on)$/i.test(text)) return true;
  if (/^(0|false|no|off)$/i.test(text)) return false;
  throw invalid("NEOTOMA_TLS", `${excerpt(text)} is neither true nor false.`);
}

/** By its spelling alone: what a name resolves to can change before the connection is made. */
function isLoopback(address: string): boolean {
  const host = address.replace(/:\d+$/, "").replace(/^\[|\]$/g, "");
  if (!isIP(host)) return host.toLowerCase() === "localhost";
  return LOOPBACK.check(host, isIP(host) === 6 ? "ipv6" : "ipv4");
}

/** Checked here, since Node passes over what it cannot parse. */
function certificatesIn(path: string): string[] {
  try {
    const text = pemText(readFileSync(path));
    const blocks = text.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g);
    if (blocks) return blocks.map((block) => new X509Certificate(block).toString());
  } catch (error) {
    throw invalid("tlsCa", `Cannot read ${path}: ${messageOf(error)}.`, "TLS_CA_FILE");
  }
  throw invalid("tlsCa", `${path} holds no PEM certificate.`, "TLS_CA_FILE");
}
