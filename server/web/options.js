// The sampling settings, and how what a user types in them becomes a request's options.

/** @typedef {{name: string, label: string, least: number, most: number, isWhole?: boolean}} Option */

/** @type {Option[]} */
export const OPTIONS = [
  { name: "temperature", label: "Temperature", least: 0, most: 10 },
  { name: "top_p", label: "Top p", least: 0, most: 1 },
  { name: "top_k", label: "Top k", least: 0, most: 1e6, isWhole: true },
  { name: "min_p", label: "Min p", least: 0, most: 1 },
  { name: "repeat_penalty", label: "Repeat penalty", least: 0.01, most: 10 },
  { name: "seed", label: "Seed", least: 0, most: 2 ** 31 - 1, isWhole: true },
  { name: "num_predict", label: "Answer, in tokens", least: 1, most: 1e7, isWhole: true },
  { name: "num_ctx", label: "Context, in tokens", least: 16, most: 1e7, isWhole: true },
];

/**
 * Undefined if nothing is typed.
 * @param {Option} option
 * @param {string} typed
 */
export function parse({ label, least, most, isWhole }, typed) {
  const text = typed.trim();
  if (!text) return undefined;
  // Many keyboards have a decimal comma. In a whole number it could be either kind.
  const value = (isWhole ? /^\d+$/ : /^(\d+[.,]?\d*|[.,]\d+)$/).test(text) ? Number(text.replace(",", ".")) : NaN;
  if (value >= least && value <= most) return value;
  throw new RangeError(`The setting “${label}” must be a ${isWhole ? "whole number, in digits alone," : "number"} from ${least} to ${most}.`);
}

/** @param {import("./chat.js").Chat} chat */
export function optionsOf(chat) {
  return Object.fromEntries(OPTIONS.map((option) => [option.name, parse(option, chat.setting(option.name))]));
}
