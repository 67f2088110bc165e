// Small values that outlive a reload. A browser that forbids storage costs only the convenience.

export class Memory {
  #area;
  #name;
  #value = "";

  /**
   * @param {"localStorage" | "sessionStorage"} area
   * @param {string} name
   */
  constructor(area, name) {
    this.#area = area;
    this.#name = name;
    try {
      this.#value = window[area].getItem(name) ?? "";
    } catch {
      // It starts empty.
    }
  }

  get value() {
    return this.#value;
  }

  set value(value) {
    this.#value = value;
    try {
      window[this.#area].setItem(this.#name, value);
    } catch {
      // It lasts as long as the page.
    }
  }
}
