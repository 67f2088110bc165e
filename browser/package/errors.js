/** @import { ErrorCode } from "./index.js" */

export class KeelError extends Error {
  /** @param {ErrorCode} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.name = "KeelError";
    this.code = code;
  }
}
