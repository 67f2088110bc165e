// One message: its words, what became of it, and what can be done with it.

import { answerAgain, carryOn } from "./answer.js";
import { copy } from "./clipboard.js";
import { focus as focusComposer } from "./composer.js";
import { ask } from "./dialogs.js";
import { button, element } from "./dom.js";
import { Editor } from "./editor.js";
import { counted } from "./figures.js";
import { patch } from "./patch.js";
import { gallery, paint } from "./pictures.js";
import { RichText } from "./rich-text.js";
import { hasSelection } from "./selection.js";

/**
 * @typedef {import("./chat.js").Chat} Chat
 * @typedef {import("./tree.js").Message} Message
 * @typedef {{isLast: boolean, isBusy: boolean, isUnseen: boolean, unseenCount: number}} Standing
 */

/** A longer message scrolls by itself. */
const LONG_LETTERS = 2000;
/** @type {Record<string, string>} */
const ENDINGS = {
  // Only an answer that no tab is writing any more is described.
  writing: "The page was closed before this answer ended.",
  interrupted: "The page was closed before this answer ended.",
  cut_short: "This answer is cut short: it reached its limit of tokens, or filled the context.",
};

export class MessageView {
  element = element("article", { tabindex: -1 });
  text = new RichText();
  #head = element("div");
  #foot = element("footer");
  #editor = new Editor();
  #thought = element("p", { class: "verbatim" });
  #thinking = element("details", { class: "thinking" }, element("summary", {}, "Thinking"), this.#thought);
  #wasThinking = false;
  /** @type {unknown[]} What it was last drawn from. */
  #drawn = [];
  #chat;
  #focus;

  /**
   * @param {Chat} chat
   * @param {(id: string, control: string) => void} focus Moves the focus into any message
   */
  constructor(chat, focus) {
    this.#chat = chat;
    this.#focus = focus;
    this.element.append(this.#head, this.#thinking, this.text.element, this.#editor.element, this.#foot);
  }

  /**
   * @param {Message} message
   * @param {Standing} standing
   */
  show(message, standing) {
    const chat = this.#chat;
    const [edit, versions, isWriting] = [chat.editOf(message), chat.tree.versionsOf(message), chat.isWriting(message)];
    const sources = [message, edit, versions.map(({ id }) => id).join(), isWriting, ...Object.values(standing)];
    if (sources.every((source, at) => source === this.#drawn[at])) return;
    this.#drawn = sources;

    const { role, content, files = [], images = [], thinking = "" } = message;
    this.element.className = [role, isWriting && "busy", standing.isUnseen && "unseen"].filter(Boolean).join(" ");
    this.element.ariaBusy = String(isWriting);
    const attachment = (/** @type {import("./tree.js").Attachment} */ { name, text }) =>
      element("details", { class: "file" }, element("summary", {}, name), element("pre", { tabindex: 0 }, text));
    const words = element("p", { class: "verbatim", tabindex: content.length > LONG_LETTERS && 0 }, content);
    patch(
      this.#head,
      element("h2", { class: "unshown" }, role === "user" ? "You" : "The model"),
      standing.isUnseen && element("p", { class: "tag", "data-key": "unseen" }, "Not seen by the model"),
      role === "user" && !edit && element("div", { class: "said" }, gallery(chat, images), files.map(attachment), words),
    );
    paint(this.#head, chat);
    this.#showThinking(thinking, isWriting && !content);
    if (role === "assistant") this.text.show(content, isWriting);
    this.text.element.hidden = role === "user" || Boolean(edit);
    this.#editor.element.hidden = !edit;
    if (edit) this.#editor.show(chat, message, edit, (isSaved) => (isSaved ? focusComposer() : this.#focus(message.id, "Edit")));
    const actions = !isWriting && !edit && this.#actions(message, versions, standing);
    patch(this.#foot, this.#notes(message, isWriting, standing), element("div", { class: "actions" }, actions, figures(message, isWriting)));
  }

  /** @param {string} control A button's label, or none for the editor */
  focus(control) {
    const found = [...this.#foot.querySelectorAll("button")].find(({ dataset }) => dataset.key === control);
    (control ? (found ?? this.element) : this.#editor.field).focus();
  }

  /**
   * It is open while the model thinks, and folds when the answer begins, unless it is being read.
   * @param {string} thinking
   * @param {boolean} isThinking
   */
  #showThinking(thinking, isThinking) {
    this.#thinking.hidden = !thinking;
    patch(this.#thought, thinking.trim());
    const isRead = hasSelection(this.#thinking) || this.#thinking.contains(document.activeElement);
    if (isThinking !== this.#wasThinking && !isRead) this.#thinking.open = isThinking;
    this.#wasThinking = isThinking;
  }

  /**
   * @param {Message} message
   * @param {boolean} isWriting
   * @param {Standing} standing
   */
  #notes({ role, state, error, content, unseenImages = 0 }, isWriting, { unseenCount }) {
    const isSilent = role === "assistant" && !content && !state;
    const ending = !isWriting && (error ?? ENDINGS[state ?? ""] ?? (isSilent && "The model ended its turn without a word."));
    const leftOut = `The model did not see the first ${counted(unseenCount, "message")}: the context was too short for them.`;
    return [
      unseenCount > 0 && state !== "too_long" && element("p", { class: "note", "data-key": "left out" }, leftOut),
      unseenImages > 0 && element("p", { class: "note", "data-key": "blind" }, `The model cannot see, so it was not given ${counted(unseenImages, "image")}.`),
      ending && element("p", { class: error ? "note error" : "note", "data-key": "ending" }, ending),
    ];
  }

  /**
   * @param {Message} message
   * @param {Message[]} versions
   * @param {Standing} standing
   */
  #actions(message, versions, { isLast, isBusy: isOff }) {
    const chat = this.#chat;
    const { id, role, content, state } = message;
    const at = versions.findIndex((version) => version.id === id);
    const turner = (/** @type {string} */ label, /** @type {string} */ name, /** @type {Message | undefined} */ other) =>
      button(label, () => other && (chat.choose(other), this.#focus(other.id, label)), { name, isOff: isOff || !other });
    const asker = (/** @type {string} */ label, /** @type {typeof carryOn} */ act) =>
      button(label, () => (act(chat, message), focusComposer()), { isOff });
    const edit = () => {
      chat.setEdit(message, { content, detached: [] });
      this.#focus(id, "");
    };
    const isAnswer = role === "assistant";
    return [
      versions.length > 1 && turner("‹", "Previous version", versions[at - 1]),
      versions.length > 1 && element("span", { "data-key": "version" }, `${at + 1} of ${versions.length}`),
      versions.length > 1 && turner("›", "Next version", versions[at + 1]),
      content && button("Copy", (pressed) => copy(content, pressed)),
      (content || !isAnswer) && button("Edit", edit),
      isAnswer && content && isLast && state && asker("Continue", carryOn),
      isAnswer ? asker(content ? "Regenerate" : "Try again", answerAgain) : isLast && asker("Answer", answerAgain),
      button("Delete", () => this.#delete(message), { isOff }),
    ];
  }

  /** @param {Message} message */
  async #delete(message) {
    const detail = "It is deleted with all that follows it. Its other versions stay.";
    if ((await ask({ title: "Delete this message?", detail, verb: "Delete" })) === null) return;
    this.#chat.prune(message);
    focusComposer();
  }
}

/**
 * @param {Message} message
 * @param {boolean} isWriting
 */
function figures({ model, state, content, thinking, figures }, isWriting) {
  const { tokens, rate, promptTokens, promptRate, context } = figures ?? {};
  const used = tokens && promptTokens && context && Math.min(tokens + promptTokens, context);
  const parts = [
    isWriting && !content && !thinking && "Waiting for the model",
    { stopped: "Stopped", edited: "Edited by you" }[String(state)],
    model,
    rate && `${rate.toFixed(1)} tokens/s`,
    tokens && counted(tokens, "token"),
    promptRate && `prompt ${promptRate.toFixed(0)} tokens/s`,
    used && `context ${used.toLocaleString("en")} of ${context.toLocaleString("en")}`,
  ];
  return model && element("span", { class: "figures", "data-key": "figures" }, parts.filter(Boolean).join(" · "));
}
