/** Lists for `for await`, fetched a page at a time. Each iteration starts afresh. */

import { checkedCount } from "./checks.js";
import { CALL_OPTIONS, type CallOptions } from "./connection.js";

export interface PageOptions extends CallOptions {
  /** How many to fetch at a time. It limits no total: leave the loop to stop early. */
  pageSize?: number;
}
export const PAGE_OPTIONS = ["pageSize", ...CALL_OPTIONS];

export function pageSizeOf({ pageSize = 0 }: PageOptions): number {
  return checkedCount(pageSize, "pageSize");
}

export interface Paged<T> extends AsyncIterable<T> {
  [Symbol.asyncIterator](): AsyncGenerator<T, void>;
  /** Every item, from every page. */
  toArray(): Promise<T[]>;
}

export interface Listed<T> extends Paged<T> {
  /** Set by the first page. A watch from here misses nothing that the list does not show. */
  cursor: string | undefined;
}

export function paged<Page, T>(
  pages: () => AsyncIterable<Page>,
  itemsOf: (page: Page) => Iterable<T> | AsyncIterable<T>,
): Paged<T> {
  async function* items() {
    for await (const page of pages()) yield* itemsOf(page);
  }
  return {
    [Symbol.asyncIterator]: items,
    async toArray() {
      const all: T[] = [];
      for await (const item of items()) all.push(item);
      return all;
    },
  };
}

export function listed<Page extends { cursor: string }, T>(
  pages: () => AsyncIterable<Page>,
  itemsOf: (page: Page) => Iterable<T> | AsyncIterable<T>,
): Listed<T> {
  const listing: Listed<T> = {
    cursor: undefined,
    ...paged(pages, (page) => {
      listing.cursor = page.cursor;
      return itemsOf(page);
    }),
  };
  return listing;
}
