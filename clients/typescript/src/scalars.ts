/** The kinds of value that JavaScript has no exact type for. */

import { badValue, checkedText } from "./checks.js";
import { excerpt } from "./errors.js";
import { checkedEntityId } from "./identity.js";
import { MAX_DECIMAL_CHARACTERS } from "./limits.js";

abstract class Spelled {
  constructor(readonly text: string) {}

  toString(): string {
    return this.text;
  }

  toJSON(): string {
    return this.text;
  }
}

/** An exact number, such as `new Decimal("19.90")`. Its digits are kept as given. */
export class Decimal extends Spelled {
  declare private readonly brand: "decimal";

  constructor(text: string) {
    super(checkedText(text, "Decimal"));
    if (text.length > MAX_DECIMAL_CHARACTERS || !/^-?\d+(\.\d+)?$/.test(text)) {
      const rule = `plain digits such as -19.90, at most ${MAX_DECIMAL_CHARACTERS} characters`;
      throw badValue("Decimal", `${excerpt(text)} is not ${rule}.`);
    }
  }
}

/** A calendar day, such as `new Day("2026-05-01")`. */
export class Day extends Spelled {
  declare private readonly brand: "day";

  constructor(text: string) {
    super(checkedText(text, "Day"));
    // Date rolls 30 February over into March, which the round trip shows.
    if (!/^(?!0000)\d{4}-\d\d-\d\d$/.test(text) || !new Date(text).toJSON()?.startsWith(text)) {
      throw badValue("Day", `${excerpt(text)} is not a day such as 2026-05-01.`);
    }
  }
}

/** A value that points to an entity. */
export class Reference extends Spelled {
  constructor(entityId: string) {
    super(checkedEntityId(entityId, "Reference", "INVALID_VALUE"));
  }

  get entityId(): string {
    return this.text;
  }
}

/** A number that is meant as floating point even though it is whole, such as 6.02e23. */
export class Double {
  constructor(readonly value: number) {
    if (!Number.isFinite(value)) {
      throw badValue("Double", `${String(value)} cannot be stored: numbers must be finite.`);
    }
  }

  valueOf(): number {
    return this.value;
  }

  toString(): string {
    return String(this.value);
  }

  toJSON(): number {
    return this.value;
  }
}

/** A Date that keeps the digits after its milliseconds, so that it is written back unchanged. */
export class PreciseDate extends Date {
  constructor(
    milliseconds: number,
    readonly extraNanoseconds: number,
  ) {
    super(milliseconds);
    if (!Number.isInteger(extraNanoseconds) || extraNanoseconds < 0 || extraNanoseconds >= 1e6) {
      throw badValue("PreciseDate", "The extra nanoseconds are a whole number from 0 to 999999.");
    }
  }

  override toISOString(): string {
    return super.toISOString().replace("Z", `${String(this.extraNanoseconds).padStart(6, "0")}Z`);
  }
}
