/** The files and payloads that observations cite, stored and fetched a piece at a time. */

import { createHash, randomUUID } from "node:crypto";
import { createReadStream } from "node:fs";
import * as fs from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { create } from "@bufbuild/protobuf";
import { checkedFlag, checkedText, checkOptions, typeName } from "./checks.js";
import { CALL_OPTIONS, type CallOptions, type Connection } from "./connection.js";
import { excerpt, invalid, messageOf, NeotomaError } from "./errors.js";
import { systemCodeOf } from "./files.js";
import * as wire from "./gen/neotoma/v1/source_service_pb.js";
import { MAX_SOURCE_BYTES } from "./limits.js";
import { PAGE_OPTIONS, type Paged, type PageOptions, paged, pageSizeOf } from "./listings.js";
import { pages, stubOf } from "./stubs.js";
import { fromTimestamp } from "./values.js";

const PIECE_BYTES = 1024 * 1024;
const SLOWEST_UPLOAD_BYTES_PER_MS = 100;

export interface Source {
  /** The SHA-256 of the content, in hex. */
  sourceId: string;
  sizeBytes: number;
  name: string;
  mediaType: string;
  recordedAt: Date;
}

export type UploadResult = Pick<Source, "sourceId" | "sizeBytes">;

/** A file's path, bytes, or a stream of bytes, which is held in memory until it is stored. */
export type Content = string | Uint8Array | AsyncIterable<Uint8Array>;

export interface UploadOptions extends CallOptions {
  /** For people. Default: the file's name. */
  name?: string;
  mediaType?: string;
}

export interface DownloadOptions extends CallOptions {
  overwrite?: boolean;
}

type Pieces = () => Iterable<Uint8Array> | AsyncIterable<Uint8Array>;

export async function uploadSource(
  connection: Connection,
  content: Content,
  options: UploadOptions,
): Promise<UploadResult> {
  checkOptions(options, ["name", "mediaType", ...CALL_OPTIONS]);
  const isPath = typeof content === "string";
  if (isPath) checkedText(content, "content");
  const heading = {
    space: connection.session.space,
    name: checkedText(options.name ?? (isPath ? basename(content) : ""), "name"),
    mediaType: checkedText(options.mediaType ?? "", "mediaType"),
  };
  const { pieces, ...source } = await measured(content, options.signal).catch((error: unknown) => {
    throw isPath ? fileError(content, error) : error;
  });

  let failure: unknown;
  async function* requests() {
    yield { ...heading, sourceId: source.sourceId };
    try {
      for await (const piece of pieces()) yield { content: piece };
    } catch (error) {
      failure = fileError(String(content), error); // Thrown here, it would pass for an outage.
    }
  }
  const extraMs = source.sizeBytes / SLOWEST_UPLOAD_BYTES_PER_MS;
  const timeoutMs = options.timeoutMs ?? connection.timeoutMs + extraMs;
  const { uploadSource } = wire.SourceService.method;
  try {
    // The reply only repeats what was sent.
    for await (const _ of connection.stream(uploadSource, requests, { ...options, timeoutMs }));
  } catch (error) {
    throw failure ?? error;
  }
  return source;
}

export async function readSource(connection: Connection, sourceId: string, options: CallOptions) {
  checkOptions(options, CALL_OPTIONS);
  const pieces: Uint8Array[] = [];
  await download(connection, sourceId, options, (piece) => pieces.push(piece));
  return Buffer.concat(pieces);
}

/** The file is written beside its path, so it appears whole or not at all. */
export async function downloadSource(
  connection: Connection,
  sourceId: string,
  path: string,
  options: DownloadOptions,
): Promise<Source> {
  checkOptions(options, ["overwrite", ...CALL_OPTIONS]);
  const overwrite = checkedFlag(options.overwrite, "overwrite");
  const partial = join(dirname(checkedText(path, "to")), `.neotoma-${randomUUID()}.partial`);
  try {
    const replaced = await fs.stat(path).catch(() => undefined);
    if (replaced && !replaced.isFile()) throw notRegular(path);
    if (replaced && !overwrite) throw exists(path);
    const file = await fs.open(partial, "wx");
    try {
      if (replaced) await file.chmod(replaced.mode);
      const source = await download(connection, sourceId, options, (piece) =>
        file.writeFile(piece),
      );
      await file.sync();
      await file.close();
      // Fails if a file has appeared meanwhile.
      if (!overwrite) await fs.writeFile(path, "", { flag: "wx" });
      await fs.rename(partial, path);
      return source;
    } finally {
      await file.close();
      await fs.rm(partial, { force: true });
    }
  } catch (error) {
    throw fileError(path, error);
  }
}

export async function getSource(connection: Connection, sourceId: string, options: CallOptions) {
  checkOptions(options, CALL_OPTIONS);
  const request = { sourceId: checkedText(sourceId, "sourceId") };
  const { source } = await stubOf(connection, wire.SourceService).getSource(request, options);
  return sourceOf(source);
}

export function listSources(connection: Connection, options: PageOptions): Paged<Source> {
  checkOptions(options, PAGE_OPTIONS);
  const request = { pageSize: pageSizeOf(options) };
  return paged(
    () => pages(stubOf(connection, wire.SourceService).listSources, request, options),
    (page) => page.sources.map(sourceOf),
  );
}

/** Content is read once for its hash, and again for each attempt to send it. */
async function measured(content: Content, signal: AbortSignal | undefined) {
  const isPath = typeof content === "string";
  const canReread = isPath && (await fs.stat(content)).isFile();
  const stream = (path: string, end?: number) =>
    createReadStream(path, { highWaterMark: PIECE_BYTES, end });
  const isStream = Symbol.asyncIterator in Object(content);
  const given = isPath
    ? stream(content)
    : isStream
      ? (content as AsyncIterable<unknown>)
      : [content];

  const [hash, held] = [createHash("sha256"), [] as Uint8Array[]];
  let sizeBytes = 0;
  for await (const piece of given) {
    signal?.throwIfAborted();
    if (!(piece instanceof Uint8Array)) {
      const expected = "Expected a path, bytes or a stream of bytes";
      throw invalid("content", `${expected}, not ${typeName(piece)}.`);
    }
    sizeBytes += piece.length;
    if (sizeBytes > MAX_SOURCE_BYTES) {
      const description = `A source holds at most ${MAX_SOURCE_BYTES / 2 ** 20} MiB.`;
      throw invalid("content", description, "LIMIT_EXCEEDED");
    }
    hash.update(piece);
    // A stream may use its buffer again.
    if (!canReread) held.push(isStream ? Buffer.from(piece) : piece);
  }
  // A file that has grown since, as a log does, is sent as it was.
  const pieces: Pieces =
    canReread && sizeBytes ? () => stream(content, sizeBytes - 1) : () => cutSmall(held);
  return { sourceId: hash.digest("hex"), sizeBytes, pieces };
}

function* cutSmall(pieces: Uint8Array[]): Generator<Uint8Array> {
  for (const piece of pieces) {
    for (let at = 0; at < piece.length; at += PIECE_BYTES)
      yield piece.subarray(at, at + PIECE_BYTES);
  }
}

async function download(
  connection: Connection,
  sourceId: string,
  options: CallOptions,
  accept: (piece: Uint8Array) => unknown,
): Promise<Source> {
  const request = { sourceId: checkedText(sourceId, "sourceId") };
  const responses = stubOf(connection, wire.SourceService).downloadSource(request, options);
  const hash = createHash("sha256");
  let described: wire.Source | undefined;
  for await (const { source, content } of responses) {
    described ??= source;
    hash.update(content);
    await accept(content);
  }
  if (hash.digest("hex") === sourceId) return sourceOf(described);
  const message = `What arrived of source ${sourceId} does not match its hash. Try again.`;
  throw new NeotomaError("DATA_LOSS", "HASH_MISMATCH", message);
}

function sourceOf(source: wire.Source = create(wire.SourceSchema)): Source {
  const { sourceId, sizeBytes, name, mediaType, recordedAt } = source;
  return {
    sourceId,
    sizeBytes: Number(sizeBytes),
    name,
    mediaType,
    recordedAt: fromTimestamp(recordedAt),
  };
}

/** Any other failure, such as a signal's reason, passes through. */
function fileError(path: string, error: unknown): unknown {
  const code = systemCodeOf(error);
  if (code === "EEXIST") return exists(path);
  if (error instanceof NeotomaError || !/^E[A-Z_]+$/.test(code)) return error;
  // What follows the comma repeats the path.
  return invalid(excerpt(path), `${messageOf(error).split(",")[0]}.`, "INVALID_FILE");
}

function exists(path: string): NeotomaError {
  const description = "The file exists. Choose another name, or pass `overwrite: true`.";
  return invalid(excerpt(path), description, "FILE_EXISTS");
}

function notRegular(path: string): NeotomaError {
  return invalid(excerpt(path), "It is not a regular file.", "INVALID_FILE");
}
