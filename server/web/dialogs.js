// Modal dialogs. The browser holds the focus in one, and gives it back afterwards.

import { byId } from "./dom.js";

/**
 * Gives what was typed, or null if the user backs out. Without `text` there is nothing to type.
 * @param {{title: string, detail: string, verb: string, text?: string}} question
 * @returns {Promise<string | null>}
 */
export function ask({ title, detail, verb, text }) {
  const [dialog, field] = [byId("question", HTMLDialogElement), byId("question-text", HTMLInputElement)];
  byId("question-title").textContent = title;
  byId("question-detail").textContent = detail;
  byId("question-verb").textContent = verb;
  field.hidden = text === undefined;
  field.value = text ?? "";
  dialog.returnValue = "";
  byId("question-form").onsubmit = (event) => {
    event.preventDefault();
    dialog.close("yes");
  };
  dialog.showModal();
  field.select();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue ? field.value : null)));
}

export function start() {
  for (const closer of document.querySelectorAll("dialog .close")) {
    closer.addEventListener("click", () => closer.closest("dialog")?.close());
  }
}
