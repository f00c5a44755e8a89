// Checks of what a caller passes, for the mistakes that only the compiler would otherwise catch.

import type { Fields } from "./values.js";

const plainTypes = ["Undefined", "Null", "Boolean", "String", "Array", "Object"];

/**
 * Throws a TypeError unless given is an object whose keys are all known. In JavaScript nothing else
 * notices a misspelt option, and that option may have been a restriction.
 */
export function checkOptions<T extends object>(given: T, known: readonly (keyof T & string)[]): void {
  const names: readonly string[] = known;
  if (Object.prototype.toString.call(given) !== "[object Object]") {
    throw new TypeError(`the options must be an object, with any of: ${names.join(", ")}`);
  }
  const unknown = Object.keys(given).find((name) => !names.includes(name));
  if (unknown !== undefined) {
    throw new TypeError(`unknown option ${JSON.stringify(unknown)}: this call takes ${names.join(", ")}`);
  }
}

/**
 * Returns fields as JSON, or throws a TypeError for a value that JSON.stringify would silently
 * empty or drop. A policy that is a Promise or a Map would otherwise restrict nothing.
 */
export function toJson(fields: Fields): string {
  return JSON.stringify(fields, (name, value: unknown) => {
    const type = Object.prototype.toString.call(value).slice("[object ".length, -1);
    if (typeof value === "number" ? Number.isFinite(value) : plainTypes.includes(type)) {
      return value;
    }
    const what = typeof value === "number" ? String(value) : `a ${type}`;
    throw new TypeError(`${what} cannot be sent as JSON${name && `, and "${name}" is one`}`);
  });
}
