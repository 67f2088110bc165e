// Copies text, and shows on the button that it has.

import { announce, tell } from "./notices.js";

const SHOWN_MS = 1500;

/**
 * `navigator.clipboard` is missing on a page that came over plain HTTP from another machine.
 * @param {string} text
 * @param {HTMLElement} button
 */
export function copy(text, button) {
  /** @param {ClipboardEvent} event */
  const supply = (event) => {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", supply);
  const isCopied = document.execCommand("copy");
  document.removeEventListener("copy", supply);
  if (isCopied) confirm(button);
  else Promise.resolve(navigator.clipboard).then((clipboard) => clipboard.writeText(text)).then(() => confirm(button), refuse);
}

/** @param {HTMLElement} button */
function confirm(button) {
  announce("Copied");
  button.dataset.copied = "";
  setTimeout(() => delete button.dataset.copied, SHOWN_MS);
}

function refuse() {
  tell("The browser did not let the page copy. Select the text and copy it yourself.");
}
