// Runs the doctor on the server, and shows which kernels each adapter passed.

import { copy } from "./clipboard.js";
import { json, Refusal, server } from "./connection.js";
import { described } from "./devices.js";
import { button, byId, element } from "./dom.js";
import { announce } from "./notices.js";
import { patch } from "./patch.js";

/**
 * @typedef {{variant: string, compiled_for: string, outcome: string, cause: string | null, reproduction: string | null}} Kernel
 * @typedef {{id: string, name: string, backend: string, driver: string, is_usable: boolean, advice: string | null,
 *   kernels: Kernel[], failures: string[]}} Adapter
 * @typedef {{adapters: Adapter[], failures: string[], notes: string[], is_finished: boolean}} Report
 */

const POLL_MS = 700;
/** @type {Report | null} */
let report = null;
let trouble = "";
let isWatching = false;

/** @param {string} text */
const problem = (text) => element("p", { class: "error" }, text);

/** @param {Kernel} kernel */
function result({ variant, compiled_for: compiledFor, outcome, cause, reproduction }) {
  const why = outcome !== "passed" && [cause, reproduction && `reproduced in ${reproduction}`].filter(Boolean).join("; ");
  return element("li", {}, element("code", {}, `${variant} ${compiledFor}`.trim()), why && ` ${why}`);
}

/**
 * @param {Adapter} adapter
 * @param {boolean} isFinished
 */
function card({ id, name, backend, driver, is_usable: isUsable, advice, kernels, failures }, isFinished) {
  const tried = isFinished ? kernels : kernels.filter(({ outcome }) => outcome !== "not_run");
  const groups = [...Map.groupBy(tried, ({ outcome }) => outcome)].map(([outcome, results]) => {
    const isFailure = !["passed", "unsupported"].includes(outcome);
    const summary = element("summary", { class: isFailure && "error" }, `${results.length} ${outcome.replace("_", " ")}`);
    return element("details", { "data-key": outcome, open: isFailure && "" }, summary, element("ul", {}, results.map(result)));
  });
  const verdict = isFinished && (isUsable ? "It can run models" : "It cannot run models");
  const facts = described([["Backend", backend], ["Driver", driver], ["Verdict", verdict], ["Advice", advice ?? false]]);
  const bar = !isFinished && element("progress", { "data-key": "bar", value: tried.length, max: kernels.length, "aria-label": `Testing ${name}` });
  return element("div", { class: "card", "data-key": id }, element("h4", {}, name), facts, bar, groups, failures.map(problem));
}

function draw() {
  const { adapters = [], failures = [], notes = [], is_finished: isFinished = true } = report ?? {};
  const starter = button("Test the GPU", () => watch({}), { isOff: !isFinished });
  const copier = report && isFinished && button("Copy report", (pressed) => copy(JSON.stringify(report, null, 2), pressed));
  patch(
    byId("doctor"),
    element("div", { class: "controls" }, starter, copier, !isFinished && element("span", {}, "Testing…")),
    adapters.map((adapter) => card(adapter, isFinished)),
    [...failures, trouble].filter(Boolean).map(problem),
    notes.map((note) => element("p", {}, note)),
  );
}

/**
 * Follows the server's latest run to its end.
 * @param {object} [order] Starts a run
 */
async function watch(order) {
  if (isWatching) return;
  [isWatching, trouble] = [true, ""];
  try {
    for (report = await json("page/doctor", order); report && !report.is_finished; report = await json("page/doctor")) {
      draw();
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    }
    if (order) announce("The test of the GPU has ended");
  } catch (error) {
    trouble = error instanceof Refusal ? error.message : "The server stopped answering.";
    if (!report?.is_finished) report = null;
  }
  isWatching = false;
  draw();
}

export function start() {
  server.returned.on(() => watch());
  draw();
}
