export { Client, type ClientOptions } from "./client.js";
export type { Condition } from "./conditions.js";
export type { CallOptions } from "./connection.js";
export { type ClaimOptions, type Draft, type FactsOptions, facts } from "./drafts.js";
export { type Fault, hasReason, NeotomaError, type Reason, type Status } from "./errors.js";
export type { Event, WatchOptions } from "./events.js";
export type { Link, LinksOptions, Traversal, TraverseOptions } from "./graph.js";
export type {
  Basis,
  ChangesOptions,
  ExplainedClaim,
  Explanation,
  HistoryOptions,
  LogEntry,
  WhyOptions,
} from "./history.js";
export { Key } from "./keys.js";
export type { Lease, LeaseHolder, LeaseHolderOptions, LeaseOptions } from "./leases.js";
export type { Listed, Paged, PageOptions } from "./listings.js";
export type { Message, MessagesOptions, Thread } from "./messages.js";
export type { Authorship, Kind, Provenance } from "./provenance.js";
export type { CountOptions, Listing, ListOptions, LookupOptions } from "./queries.js";
export type { Recall, RecallOptions } from "./recall.js";
export { Day, Decimal, Double, PreciseDate, Reference } from "./scalars.js";
export type { SearchHit, SearchOptions, SearchResults } from "./search.js";
export type { SendOptions, Sent } from "./sending.js";
export { bearerToken, type Heading, signWrite } from "./signing.js";
export type { Claim, Moment, ReadOptions, Snapshot } from "./snapshots.js";
export type { Content, DownloadOptions, Source, UploadOptions, UploadResult } from "./sources.js";
export {
  type DecideOptions,
  deletion,
  type LinkOptions,
  link,
  merge,
  reinstatement,
  restoration,
  retraction,
  type StatementOptions,
  unlink,
  unmerge,
} from "./statements.js";
export { pages, type Stub } from "./stubs.js";
export { type Fields, type FieldValue, fromValue, type Input, toValue } from "./values.js";
export type { FollowOptions, Watch } from "./watch.js";
export type { Handler, WorkOptions } from "./work.js";
export type { Statement, UpdateOptions, WriteOptions, WriteResult } from "./writes.js";
