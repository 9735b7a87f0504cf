"""Words, segments, ranking and snippets: all of search that needs no database."""
