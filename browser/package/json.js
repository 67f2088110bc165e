import { KeelError } from "./errors.js";

/** JSON would turn NaN into "not given", and half a surrogate pair is no text. @param {object} fields */
export function toJson(fields) {
  return JSON.stringify(fields, (name, value) => {
    if (typeof value === "number" && !Number.isFinite(value)) {
      throw new KeelError("invalid_request", `${name} is ${value}, and must be a finite number`);
    }
    return typeof value === "string" ? value.toWellFormed() : value;
  });
}
