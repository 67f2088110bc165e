// Shows and hides the side panes. A narrow window has room for one pane, which takes the chat's place.

import { byId } from "./dom.js";

/** The widths from which each pane lies beside the chat. `layout.css` has them too. */
const PANES = [
  { pane: byId("sidebar"), toggle: byId("toggle-sidebar"), room: matchMedia("(min-width: 760px)") },
  { pane: byId("panel"), toggle: byId("toggle-panel"), room: matchMedia("(min-width: 1100px)") },
];

/**
 * @param {(typeof PANES)[number]} side
 * @param {boolean} isOpen
 */
function set({ pane, toggle }, isOpen) {
  if (!isOpen && pane.contains(document.activeElement)) toggle.focus();
  pane.hidden = !isOpen;
  toggle.ariaExpanded = String(isOpen);
  byId("chat").classList.toggle("covered", PANES.some(({ pane, room }) => !pane.hidden && !room.matches));
}

export function showChat() {
  for (const side of PANES) if (!side.room.matches) set(side, false);
}

export function start() {
  for (const side of PANES) {
    (side.room.onchange = () => set(side, side.room.matches))();
    side.toggle.onclick = () => {
      const isOpen = Boolean(side.pane.hidden);
      showChat();
      set(side, isOpen);
      if (isOpen) side.pane.focus();
    };
  }
  addEventListener("keydown", ({ key }) => {
    if (key === "Escape" && !document.querySelector("dialog[open]")) showChat();
  });
}
