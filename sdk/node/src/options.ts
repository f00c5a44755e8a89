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
