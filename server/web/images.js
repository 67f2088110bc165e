// Images that go with a message. Their bytes are kept as they came, and only the server resizes them.

const MAX_IMAGE_BYTES = 64 << 20;
export const FORMATS = "PNG, JPEG, WebP or GIF";
/** @type {Record<string, RegExp>} A file's first bytes tell its type, whatever its name says. */
export const SIGNATURES = { "image/png": /^\x89PNG\r\n/, "image/jpeg": /^\xff\xd8\xff/, "image/webp": /^RIFF.{4}WEBP/s, "image/gif": /^GIF8[79]a/ };
/** HEIC and AVIF, for which many systems know no type. */
const HEIF = /^.{4}ftyp(hei|hev|mif|msf|avi)/s;

/**
 * @param {File} file
 * @returns {Promise<string>}
 */
function base64Of(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result).replace(/^[^,]*,/, ""));
    reader.onerror = () => reject(new Error(`“${file.name}” cannot be read as a file.`));
    reader.readAsDataURL(file);
  });
}

/**
 * Null if the file is no image, and so may be text.
 * @param {File} file
 */
export async function imageTypeOf(file) {
  const { name, size } = file;
  const head = String.fromCharCode(...new Uint8Array(await file.slice(0, 16).arrayBuffer().catch(() => new ArrayBuffer(0))));
  const type = Object.keys(SIGNATURES).find((type) => SIGNATURES[type].test(head));
  if (!type) {
    // Some types of image are text, such as SVG.
    const isImage = HEIF.test(head) || (head && file.type in SIGNATURES) || (file.type.startsWith("image/") && head.includes("\0"));
    if (isImage) throw new Error(`“${name}” is not in a format that models are given. Save it as ${FORMATS}, and attach that.`);
    return null;
  }
  if (size > MAX_IMAGE_BYTES) throw new Error(`“${name}” is over the ${MAX_IMAGE_BYTES >> 20} MiB that an image may have. Attach a smaller copy.`);
  return type;
}

/**
 * @param {File} file
 * @returns {Promise<{width: number, height: number, data: string}>}
 */
export async function readImage(file) {
  const bitmap = await createImageBitmap(file).catch(() => null);
  if (!bitmap) throw new Error(`“${file.name}” is damaged, or has too many pixels for this browser.`);
  const { width, height } = bitmap;
  bitmap.close();
  return { width, height, data: await base64Of(file) };
}

/** @param {string} data In base64 */
export function decode(data) {
  const text = atob(data);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at += 1) bytes[at] = text.charCodeAt(at);
  return createImageBitmap(new Blob([bytes]));
}
