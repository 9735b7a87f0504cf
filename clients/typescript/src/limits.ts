/** The server's limits that the client checks before it signs. A test keeps them equal. */

export const MAX_WRITE_OBSERVATIONS = 1000;
export const MAX_WRITE_BYTES = 7 * 512 * 1024;
export const MAX_VALUE_BYTES = 1024 * 1024 + 16;
export const MAX_DECIMAL_CHARACTERS = 200;
export const MAX_VALUE_DEPTH = 24;
export const MAX_NAME_BYTES = 512;
export const MAX_OBSERVATION_FIELDS = 1000;
export const MAX_SELECTED_FIELDS = 100;
export const MAX_PAGE_SIZE = 1000;
export const MAX_SOURCE_BYTES = 256 * 1024 * 1024;
