/** Every RPC of a generated service, called as this client. */

import type {
  DescMessage,
  DescMethod,
  DescMethodStreaming,
  DescMethodUnary,
  DescService,
  MessageInitShape,
  MessageShape,
} from "@bufbuild/protobuf";
import type { CallOptions, Connection } from "./connection.js";

type Request = Record<string, unknown>;
type Upload<T> = Iterable<T> | AsyncIterable<T>;

type StubMethod<Kind, I extends DescMessage, O extends DescMessage> = Kind extends "unary"
  ? (request: MessageInitShape<I>, options?: CallOptions) => Promise<MessageShape<O>>
  : Kind extends "server_streaming"
    ? (request: MessageInitShape<I>, options?: CallOptions) => AsyncGenerator<MessageShape<O>, void>
    : (requests: Upload<MessageInitShape<I>>, options?: CallOptions) => Promise<MessageShape<O>>;

export type Stub<S extends DescService> = {
  [Name in keyof S["method"]]: StubMethod<
    S["method"][Name]["methodKind"],
    S["method"][Name]["input"],
    S["method"][Name]["output"]
  >;
};

export function stubOf<S extends DescService>(connection: Connection, service: S): Stub<S> {
  const calls = service.methods.map((method) => [method.localName, caller(connection, method)]);
  return Object.fromEntries(calls);
}

/** Each page of any list call, fetched as it is needed. */
export async function* pages<
  Query extends { pageToken?: string },
  Page extends { nextPageToken: string },
>(
  list: (request: Query, options?: CallOptions) => Promise<Page>,
  request: NoInfer<Query>,
  options?: CallOptions,
): AsyncGenerator<Page, void> {
  let page = await list(request, options);
  yield page;
  while (page.nextPageToken) {
    page = await list({ ...request, pageToken: page.nextPageToken }, options);
    yield page;
  }
}

function caller(connection: Connection, method: DescMethod) {
  // To the server, an empty space is "default", which need not be this client's.
  const placed = (request: Request) =>
    method.input.field.space && !request.space
      ? { ...request, space: connection.session.space }
      : request;
  const streaming = method as DescMethodStreaming;

  if (method.methodKind === "unary") {
    return async (request: Request, options: CallOptions = {}) =>
      connection.unary(method as DescMethodUnary, placed(request), options);
  }
  if (method.methodKind === "server_streaming") {
    return (request: Request, options: CallOptions = {}) => {
      async function* only() {
        yield placed(request);
      }
      return connection.stream(streaming, only, options);
    };
  }
  return async (upload: Upload<Request>, options: CallOptions = {}) => {
    // Held whole, since a second attempt with what was left would store only the end of a source.
    const requests: Request[] = [];
    for await (const request of upload) requests.push(requests.length ? request : placed(request));
    async function* all() {
      yield* requests;
    }
    let reply: unknown;
    for await (const response of connection.stream(streaming, all, options)) reply = response;
    return reply;
  };
}
