// Text files that go with a message.

import { FORMATS } from "./images.js";

/** @typedef {import("./tree.js").Attachment} Attachment */

const MAX_FILE_BYTES = 4 << 20;
export const MAX_FILES = 32;

/**
 * `FileReader` knows UTF-16 by its mark, as Notepad and PowerShell write it, where `File.text` does not.
 * @param {File} file
 * @returns {Promise<string>}
 */
export function textOf(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(new Error(`“${file.name}” cannot be read as a file.`));
    reader.readAsText(file);
  });
}

/**
 * @param {File} file
 * @returns {Promise<Attachment>}
 */
export async function read(file) {
  const { name, size } = file;
  if (size > MAX_FILE_BYTES) throw new Error(`“${name}” is over the ${MAX_FILE_BYTES >> 20} MiB that a file may have. Attach a part of it.`);
  const text = await textOf(file);
  const isBinary = text.includes("\0") || text.startsWith("%PDF-");
  if (isBinary) throw new Error(`“${name}” is not a text file. Attach its text in one, or an image of it as ${FORMATS}.`);
  if (text.includes("\uFFFD")) throw new Error(`“${name}” is not text in UTF-8. Save it as UTF-8, and attach it again.`);
  if (!text.trim()) throw new Error(`“${name}” is empty.`);
  return { name, text: text.replace(/\r\n?/g, "\n") };
}

/**
 * A message as the model gets it: each file under its name, in a fence that its text cannot close.
 * @param {string} content
 * @param {Attachment[]} files
 */
export function attached(content, files = []) {
  const fenced = files.map(({ name, text }) => {
    const fence = "`".repeat((text.match(/`{3,}/g) ?? []).reduce((most, run) => Math.max(most, run.length + 1), 3));
    return `${name}\n${fence}\n${text.replace(/\n$/, "")}\n${fence}`;
  });
  return [...fenced, content].filter(Boolean).join("\n\n");
}
