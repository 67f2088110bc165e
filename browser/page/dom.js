/** @param {string} id */
export function element(id) {
  return /** @type {HTMLInputElement} */ (document.getElementById(id));
}

/** Says a text, or what an error says. @param {HTMLElement} place @param {unknown} news */
export function say(place, news) {
  place.textContent = news instanceof Error ? news.message : String(news);
  place.classList.toggle("error", news instanceof Error);
}
