// An answer's Markdown. The server renders and sanitises it; until it has, or while it is away, the text is shown as it is.

import { copy } from "./clipboard.js";
import { json } from "./connection.js";
import { button, element } from "./dom.js";
import { patch } from "./patch.js";
import { keepingSelection } from "./selection.js";

/** A browser opens six connections to a server, and answers need some. */
const MAX_REQUESTS = 2;
/** @type {(() => void)[]} */
const waiting = [];
let requests = 0;

/**
 * The newest goes first, since the end of a conversation is what is in view.
 * @param {string} route
 * @param {object} body
 * @returns {Promise<string | null>}
 */
async function render(route, body) {
  if (requests < MAX_REQUESTS) requests += 1;
  else await new Promise((resolve) => waiting.push(() => resolve(null)));
  try {
    return await json(route, body);
  } finally {
    const next = waiting.pop();
    if (next) next();
    else requests -= 1;
  }
}

export class RichText {
  element = element("div", { class: "body" });
  #text = "";
  #isGrowing = false;
  #rendered = { text: "", html: "" };
  #isAsking = false;
  #hasFailed = false;
  /** @type {Map<string, string | null>} HTML by language and code. */
  #highlights = new Map();

  /**
   * @param {string} text
   * @param {boolean} isGrowing
   */
  show(text, isGrowing) {
    if (text === this.#text && isGrowing === this.#isGrowing) return;
    [this.#text, this.#isGrowing] = [text, isGrowing];
    if (!text.startsWith(this.#rendered.text)) this.#rendered = { text: "", html: "" };
    if (!this.#rendered.text || this.#hasFailed || text === this.#rendered.text) this.#draw();
    if (!this.#hasFailed || !isGrowing) this.catchUp();
  }

  async catchUp() {
    if (this.#isAsking) return;
    this.#isAsking = true;
    try {
      for (let text; (text = this.#text) !== this.#rendered.text; ) {
        const html = (await render("page/markdown", { text })) ?? "";
        this.#hasFailed = false;
        if (this.#text.startsWith(text)) this.#rendered = { text, html };
        this.#draw();
      }
    } catch {
      this.#hasFailed = true;
      this.#draw();
    }
    this.#isAsking = false;
  }

  #draw() {
    const { text, html } = this.#rendered;
    const fresh = element("div");
    fresh.innerHTML = html;
    const codes = [...fresh.querySelectorAll("pre > code")];
    // Colouring a block at each of its tokens would take time from the model.
    const lastCode = codes.at(-1) ?? null;
    const growing = this.#isGrowing && fresh.lastElementChild?.contains(lastCode) && lastCode;
    for (const code of codes) this.#frame(code, code !== growing);
    for (const table of fresh.querySelectorAll("table")) table.tabIndex = 0;
    for (const link of fresh.querySelectorAll("a")) link.title = link.href;
    const rest = (this.#hasFailed || !text) && text !== this.#text && this.#text.slice(text.trimEnd().length);
    if (rest) {
      const last = fresh.lastElementChild?.matches("p") ? fresh.lastElementChild : fresh.appendChild(element("p"));
      last.append(element("span", { class: "verbatim" }, rest));
    }
    keepingSelection(this.element, () => patch(this.element, [...fresh.children]));
  }

  /**
   * @param {Element} code
   * @param {boolean} isWhole
   */
  #frame(code, isWhole) {
    const [text, language] = [code.textContent ?? "", code.className.replace("language-", "")];
    const key = `${language} ${text}`;
    if (language && isWhole && !this.#highlights.has(key)) {
      this.#highlights.set(key, null);
      const keep = (/** @type {string | null} */ html) => html && this.#highlights.set(key, html) && this.#draw();
      render("page/highlight", { text, language }).then(keep, () => this.#highlights.delete(key));
    }
    const html = this.#highlights.get(key);
    if (html) code.innerHTML = html;
    const copier = button("Copy", (pressed) => copy(text.replace(/\n$/, ""), pressed), { name: "Copy code" });
    const frame = element("div", { class: "code" }, element("div", { class: "code-head" }, element("span", {}, language), copier));
    code.parentElement?.replaceWith(frame);
    frame.append(element("pre", { tabindex: 0 }, code));
  }
}
