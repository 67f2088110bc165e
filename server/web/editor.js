// Rewrites a message in place. The result is a new version beside it.

import { say } from "./answer.js";
import { newId } from "./chat.js";
import { button, element, fill, fitHeight, isSendKey } from "./dom.js";
import { patch } from "./patch.js";
import { gallery, paint } from "./pictures.js";

/**
 * Spaces before the first word may be code's indentation.
 * @param {string} typed
 */
export function trimmed(typed) {
  return typed.trimEnd().replace(/^\s*\n/, "");
}

export class Editor {
  field = element("textarea", { "aria-label": "Edited message" });
  #controls = element("div", { class: "actions" });
  #pictures = element("div");
  element = element("div", { class: "editor" }, this.#pictures, this.field, this.#controls);

  /**
   * @param {import("./chat.js").Chat} chat
   * @param {import("./tree.js").Message} message
   * @param {import("./chat.js").Edit} edit
   * @param {(isSaved: boolean) => void} onEnd
   */
  show(chat, message, edit, onEnd) {
    const { parent, role, model, thinking } = message;
    const content = trimmed(edit.content);
    const kept = [...(message.files ?? []), ...(message.images ?? [])].map((file, at) => ({ file, at })).filter(({ at }) => !edit.detached.includes(at));
    const files = kept.flatMap(({ file }) => ("text" in file ? file : []));
    const images = kept.flatMap(({ file }) => ("text" in file ? [] : file));
    const isOff = chat.isBusy || (!content && kept.length === 0);
    const save = () => {
      const spent = { [`edit:${message.id}`]: undefined };
      if (role === "user") say(chat, { parent, content, files, images }, spent);
      else chat.add([{ id: newId(), parent, role, model, thinking, content, time: Date.now(), state: "edited" }], spent);
      onEnd(true);
    };
    const cancel = () => {
      chat.setEdit(message);
      onEnd(false);
    };
    const detachers = kept.map(({ file, at }) => button(`Remove ${at + 1}. ${file.name}`, () => {
      chat.setEdit(message, { ...edit, detached: [...edit.detached, at] });
      this.field.focus();
    }));
    patch(this.#controls, detachers, button("Cancel", cancel), button(role === "user" ? "Save and send" : "Save", save, { isOff }));
    patch(this.#pictures, gallery(chat, images));
    paint(this.#pictures, chat);
    fill(this.field, edit.content);
    requestAnimationFrame(() => fitHeight(this.field));
    this.field.oninput = () => chat.setEdit(message, { ...edit, content: this.field.value });
    this.field.onkeydown = (event) => {
      // One stray key must not throw a rewrite away.
      if (event.key === "Escape" && edit.content === message.content) cancel();
      if (role !== "user" || !isSendKey(event)) return;
      event.preventDefault();
      if (!isOff) save();
    };
  }
}
