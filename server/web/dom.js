// Makes and finds elements. A string only ever becomes text.

/** @typedef {Node | string | false | null | undefined} Child */

const DOUBLE_CLICK_MS = 400;

/**
 * @param {(Child | Child[])[]} children
 * @returns {Node[]}
 */
export function nodes(children) {
  return children.flat().flatMap((child) => (child ? (typeof child === "string" ? new Text(child) : child) : []));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number | false | undefined>} attributes
 * @param {...(Child | Child[])} children
 */
export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) made.setAttribute(name, String(value));
  }
  for (const child of nodes(children)) made.append(child);
  return made;
}

/**
 * One that is turned off has `aria-disabled`, since `disabled` would throw the keyboard's focus away.
 * @param {string} label
 * @param {(button: HTMLElement) => unknown} act
 * @param {{name?: string, isOff?: boolean}} options `name` is for screen readers
 */
export function button(label, act, { name, isOff = false } = {}) {
  const made = element("button", { type: "button", "data-key": label, "aria-label": name, "aria-disabled": isOff && "true" }, label);
  made.onclick = (event) => {
    if (!isOff) act(/** @type {HTMLElement} */ (event.currentTarget));
  };
  return made;
}

/**
 * For a button that starts something and then stops it, so that a double click does not do both.
 * @param {HTMLElement} toggle
 * @param {(event: MouseEvent) => void} act
 */
export function onSingleClick(toggle, act) {
  let latest = -Infinity;
  toggle.addEventListener("click", (event) => {
    if (event.detail > 1 || event.timeStamp - latest < DOUBLE_CLICK_MS) return;
    latest = event.timeStamp;
    act(event);
  });
}

/**
 * @template {HTMLElement} [Kind=HTMLElement]
 * @param {string} id
 * @param {new () => Kind} [kind]
 */
export function byId(id, kind) {
  const found = document.getElementById(id);
  if (!(found instanceof (kind ?? HTMLElement))) throw new TypeError(`the page has no #${id}`);
  return /** @type {Kind} */ (found);
}

/**
 * Setting a field to the value that it has would move its caret.
 * @param {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} field
 * @param {string} value
 */
export function fill(field, value) {
  if (field.value !== value) field.value = value;
}

/** @param {HTMLTextAreaElement} field */
export function fitHeight(field) {
  field.style.height = "auto";
  field.style.height = `${field.scrollHeight + 2}px`;
}

/**
 * Enter sends, except on a touch screen, which has no other way to start a line.
 * @param {KeyboardEvent} event
 */
export function isSendKey(event) {
  return event.key === "Enter" && !event.shiftKey && !event.isComposing && (event.ctrlKey || event.metaKey || !isTouched());
}

export function isTouched() {
  return matchMedia("(pointer: coarse)").matches;
}
