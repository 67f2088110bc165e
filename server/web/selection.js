// Keeps the reader's selection on the same words while the markup around them changes.

/**
 * White space does not count, since markup brings its own.
 * @param {string} text
 */
const letters = (text) => text.replace(/\s+/g, "");

/** @param {Node} root */
export function hasSelection(root) {
  const selection = getSelection();
  return Boolean(selection?.rangeCount && !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(root));
}

/**
 * @param {HTMLElement} root
 * @param {() => void} change
 */
export function keepingSelection(root, change) {
  const selection = getSelection();
  if (!selection || !hasSelection(root)) return change();
  const old = selection.getRangeAt(0).cloneRange();
  const words = letters(old.toString());
  const [start, end] = [lettersBefore(root, old.startContainer, old.startOffset), lettersBefore(root, old.endContainer, old.endOffset)];
  change();
  if (letters(old.toString()) === words) return;
  // The marks of emphasis before it may have gone.
  const found = start === null || end === null ? -1 : letters(root.textContent ?? "").lastIndexOf(words, start);
  const shift = found < 0 || start === null ? 0 : found - start;
  if (start !== null) old.setStart(...point(root, start + shift + 1, 0));
  if (end !== null) old.setEnd(...point(root, end + shift, 1));
  selection.setBaseAndExtent(old.startContainer, old.startOffset, old.endContainer, old.endOffset);
}

/**
 * @param {HTMLElement} root
 * @param {Node} node
 * @param {number} offset
 */
function lettersBefore(root, node, offset) {
  if (!root.contains(node)) return null;
  const range = new Range();
  range.setStart(root, 0);
  range.setEnd(node, offset);
  return letters(range.toString()).length;
}

/**
 * The place before or after a letter, which is counted from one.
 * @param {HTMLElement} root
 * @param {number} count
 * @param {0 | 1} side
 * @returns {[Node, number]}
 */
function point(root, count, side) {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  while (count > 0 && walker.nextNode()) {
    for (const { index } of (walker.currentNode.nodeValue ?? "").matchAll(/\S/g)) {
      if (--count === 0) return [walker.currentNode, index + side];
    }
  }
  return [root, count > 0 ? root.childNodes.length : 0];
}
