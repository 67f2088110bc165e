// The open conversation's model, system prompt and sampling.

import { cardOf, catalog, chooseModel, modelOf } from "./catalog.js";
import { byId, element, fill } from "./dom.js";
import { causeOf } from "./notices.js";
import { OPTIONS, parse } from "./options.js";
import { patch } from "./patch.js";

const [dialog, picker] = [byId("settings", HTMLDialogElement), byId("model", HTMLSelectElement)];
const [system, think] = [byId("system", HTMLTextAreaElement), byId("think", HTMLSelectElement)];
const rows = OPTIONS.map((option) => {
  const verdict = element("p", { class: "error", id: `${option.name}-verdict` });
  const attributes = { id: option.name, inputmode: option.isWhole ? "numeric" : "decimal", autocomplete: "off" };
  return { option, verdict, field: element("input", { ...attributes, "aria-describedby": verdict.id }) };
});
const fields = [system, think, ...rows.map(({ field }) => field)];
/** @type {import("./chat.js").Chat} */
let chat;

/** @param {import("./chat.js").Chat} shown */
export function show(shown) {
  chat = shown;
  const model = modelOf(chat);
  const names = catalog.chatModels.map(({ name }) => name);
  const absent = model ? `${model}${catalog.isKnown ? " (not on this server)" : ""}` : "No model";
  const choices = names.map((name) => element("option", { value: name, "data-key": name }, name));
  patch(picker, !names.includes(model) && element("option", { value: model }, absent), choices);
  fill(picker, model);

  const card = cardOf(model);
  const changed = fields.filter(({ id }) => chat.setting(id)).length;
  byId("changed").textContent = changed > 0 ? ` (${changed})` : "";
  for (const field of fields) fill(field, chat.setting(field.id));
  system.placeholder = card?.system ?? "";
  byId("think-row").hidden = !card?.capabilities.includes("thinking");
  for (const { option, field, verdict } of rows) {
    field.placeholder = card?.parameters?.match(new RegExp(`^${option.name} +(.*)`, "m"))?.[1] ?? "Default";
    try {
      parse(option, field.value);
      verdict.textContent = "";
    } catch (error) {
      verdict.textContent = causeOf(error);
    }
    field.ariaInvalid = String(verdict.textContent !== "");
  }
}

export function start() {
  const labelled = rows.map(({ option, field, verdict }) => element("div", {}, element("label", { for: field.id }, option.label), field, verdict));
  byId("options").append(...labelled);
  for (const field of fields) field.oninput = () => chat.configure({ [field.id]: field.value });
  picker.onchange = () => chooseModel(chat, picker.value);
  byId("reset").onclick = () => chat.configure(Object.fromEntries(rows.map(({ field }) => [field.id, ""])));
  byId("open-settings").onclick = () => dialog.showModal();
}
