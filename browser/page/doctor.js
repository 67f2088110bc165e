// Tests the visitor's GPU, and writes a report to paste into a ticket.
/** @import { KernelResult, Report } from "./keel-browser/index.js" */

import { element, say } from "./dom.js";
import { doctor } from "./keel-browser/index.js";

const [examine, end, copy, verdict, report] = ["examine", "end", "copy", "verdict", "report"].map(element);

examine.onclick = async () => {
  const ending = new AbortController();
  /** @type {KernelResult[]} */
  const results = [];
  end.onclick = () => ending.abort(new Error("The test was stopped."));
  [examine.disabled, end.hidden, copy.hidden, report.hidden, report.value] = [true, false, true, false, ""];
  say(verdict, "Starting…");
  try {
    const found = await doctor({
      thorough: element("thorough").checked,
      timed: element("timed").checked,
      signal: ending.signal,
      onResult(result) {
        results.push(result);
        report.value += `${line(result)}\n`;
        say(verdict, `Testing… ${results.length} so far`);
      },
    });
    const summary = summaryOf(found);
    say(verdict, summary);
    report.value = [summary instanceof Error ? summary.message : summary, ...details(found)].join("\n");
  } catch (error) {
    say(verdict, error);
    report.value = [verdict.textContent, navigator.userAgent, "", ...results.map(line)].join("\n");
  }
  [examine.disabled, end.hidden, copy.hidden, copy.textContent] = [false, true, false, "Copy the report"];
};

copy.onclick = async () => {
  report.select();
  try {
    await navigator.clipboard.writeText(report.value);
    copy.textContent = "Copied";
  } catch {
    copy.textContent = "Press Ctrl+C or ⌘C";
  }
};

/** @param {Report} found */
function summaryOf({ adapters: [adapter], failures }) {
  if (!adapter) return new Error(failures.join("; "));
  const tried = adapter.kernels.filter(({ outcome }) => outcome !== "unsupported");
  const passed = tried.filter(({ outcome }) => outcome === "passed").length;
  const counts = `${adapter.name}${adapter.is_software ? " (software)" : ""}: ${passed} of ${tried.length} kernels passed.`;
  if (passed === tried.length && failures.length + adapter.failures.length === 0) return counts;
  return new Error(`${counts} Models ${adapter.is_usable ? "can still" : "cannot"} run on it. Please send us the report.`);
}

/** @param {Report} found */
function details({ adapters, failures, notes }) {
  const each = adapters.flatMap((adapter) => [
    adapter.driver,
    `Capabilities: ${adapter.capabilities.join(", ") || "core only"}`,
    ...adapter.failures,
    "",
    ...adapter.kernels.map(line),
  ]);
  return [...failures, ...notes, ...each];
}

/** @param {KernelResult} result */
function line({ variant, compiled_for, outcome, error, speed, is_chosen, cause }) {
  const figures = [error !== null && `error ${error.toExponential(1)}`, speed && `${speed.toPrecision(3)} G/s`];
  const rest = [...figures, is_chosen && "chosen", cause].filter(Boolean).join(", ");
  return `${`${variant} ${compiled_for}`.padEnd(34)}${outcome.padEnd(13)}${rest}`.trimEnd();
}
