/** Search by words or meaning. */

import { checkedCount, checkedText, checkedTexts, checkOptions } from "./checks.js";
import { type Condition, filtersOf } from "./conditions.js";
import { CALL_OPTIONS, type CallOptions, type Connection } from "./connection.js";
import { SearchMode, SearchService } from "./gen/neotoma/v1/search_service_pb.js";
import { stubOf } from "./stubs.js";
import { numberOf, type Word, wordOf } from "./words.js";

const MAX_HITS = 1000;
const MAX_WAIT_MS = 60_000;

export interface SearchOptions extends CallOptions {
  /** Default: every type that the key may read. */
  types?: readonly string[];
  /** All must hold. */
  where?: readonly Condition[];
  /** Default 10, at most 1,000. */
  limit?: number;
  /** Default: hybrid. A server without a model answers every mode by keyword. */
  mode?: "keyword" | "semantic" | "hybrid";
  /** How long to wait for the index to reach earlier writes. Default: 2 seconds. */
  waitMs?: number;
}
const SEARCH_OPTIONS = ["types", "where", "limit", "mode", "waitMs", ...CALL_OPTIONS];

export interface SearchHit {
  entityId: string;
  type: string;
  /** Higher is better. Scores compare only within one search. */
  score: number;
  /** Where the snippet is from. Empty if that is the entity's key. */
  field: string;
  snippet: string;
  /** What a person would call the entity. For a passage, it cites the page or heading. */
  title: string;
}

export interface SearchResults {
  /** The best first. */
  hits: SearchHit[];
  mode: Word<typeof SearchMode>;
  /** Whether the index held every write that was acknowledged before the search. */
  isCurrent: boolean;
  indexedPosition: bigint;
  position: bigint;
}

export async function search(
  connection: Connection,
  text: string,
  options: SearchOptions,
): Promise<SearchResults> {
  checkOptions(options, SEARCH_OPTIONS);
  const request = {
    text: checkedText(text, "text"),
    entityTypes: checkedTexts(options.types, "types"),
    filters: filtersOf(options.where),
    limit: checkedCount(options.limit ?? 10, "limit", 1, MAX_HITS),
    mode: options.mode === undefined ? undefined : numberOf(SearchMode, options.mode, "mode"),
    maxWaitMs: checkedCount(options.waitMs ?? 2000, "waitMs", 0, MAX_WAIT_MS),
  };
  const { timeoutMs = connection.timeoutMs + request.maxWaitMs, signal } = options;
  const service = stubOf(connection, SearchService);
  const { hits, mode, indexedPosition, position } = await service.search(request, {
    timeoutMs,
    signal,
  });
  return {
    hits: hits.map(({ entityId, entityType, score, field, snippet, title }) => ({
      entityId,
      type: entityType,
      score,
      field,
      snippet,
      title,
    })),
    mode: wordOf(SearchMode, mode),
    isCurrent: indexedPosition >= position,
    indexedPosition,
    position,
  };
}
