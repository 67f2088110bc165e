// Makes shown nodes match fresh ones by changing as little as it can, so that the focus and the selection hold.

import { nodes } from "./dom.js";

/** The reader's doing, which a fresh node knows nothing of. */
const READERS_OWN = ["open", "data-copied"];

/** @param {Node} node */
const keyOf = (node) => (node instanceof HTMLElement ? node.dataset.key : undefined);

/**
 * Children are matched by `data-key`, or else by their place.
 * @param {Node} parent
 * @param {...(import("./dom.js").Child | import("./dom.js").Child[])} children
 */
export function patch(parent, ...children) {
  const wanted = nodes(children);
  const keys = new Set(wanted.map(keyOf));
  const keyed = new Map([...parent.childNodes].filter(keyOf).map((child) => [keyOf(child), child]));
  for (const [key, child] of keyed) if (!keys.has(key)) child.remove();
  /** @type {Node | null} */
  let next = parent.firstChild;
  for (const fresh of wanted) {
    /** @type {Node | null | undefined} */
    const old = keyOf(fresh) ? keyed.get(keyOf(fresh)) : next && !keyOf(next) ? next : null;
    if (old?.nodeName !== fresh.nodeName) {
      parent.insertBefore(fresh, next);
      continue;
    }
    if (old === next) next = old.nextSibling;
    else parent.insertBefore(old, next);
    update(old, fresh);
  }
  while (next) {
    const spare = next;
    next = next.nextSibling;
    parent.removeChild(spare);
  }
}

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function update(old, fresh) {
  if (old instanceof Text && fresh instanceof Text && old.data !== fresh.data) {
    const [was, is] = [old.data, fresh.data];
    let same = 0;
    while (same < was.length && was[same] === is[same]) same += 1;
    old.replaceData(same, was.length - same, is.slice(same));
  } else if (old instanceof HTMLElement && fresh instanceof HTMLElement) {
    for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (READERS_OWN.includes(name) || value === old.getAttribute(name)) continue;
      if (value === null) old.removeAttribute(name);
      else old.setAttribute(name, value);
    }
    if (old.onclick !== fresh.onclick) old.onclick = fresh.onclick;
    patch(old, [...fresh.childNodes]);
  }
}
