"""What a user does on the page."""

import base64
import mimetypes
import os
import struct
import zlib
from pathlib import Path

from playwright.sync_api import expect
from programs import eventually

HAND_OVER = """([kind, files, text]) => {
  const data = new DataTransfer();
  for (const [name, type, bytes] of files) {
    data.items.add(new File([Uint8Array.from(atob(bytes), (letter) => letter.charCodeAt(0))], name, { type }));
  }
  if (text) data.setData("text/plain", text);
  // Firefox leaves the files out of an event that is made with them.
  const event = new Event(kind, { bubbles: true, cancelable: true });
  document.querySelector("#prompt").dispatchEvent(Object.assign(event, { clipboardData: data, dataTransfer: data }));
}"""
PIXEL = "(canvas) => [...canvas.getContext('2d').getImageData(0, 0, 1, 1).data]"


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).last.click()


def choose(page, model):
    page.select_option("#model", f"{model}:latest")


def send(page, text):
    page.fill("#prompt", text)
    page.press("#prompt", "Enter")


def converse(page, text):
    """Waits for the end of the answer."""
    answers = page.locator(".assistant:not(.busy)")
    count = answers.count()
    send(page, text)
    expect(answers).to_have_count(count + 1)
    return answers.last


def ready(page):
    expect(page.locator("#model")).not_to_have_value("")
    expect(page.locator("#model")).to_contain_text(":")
    return page


def reload(page):
    page.reload()
    ready(page)


def shows(page, *texts):
    expect(page.locator(".said > p, .assistant .body")).to_have_text(list(texts))


def menu(page, title, deed):
    row = page.locator("#chats li", has_text=title)
    if not row.locator("details[open]").count():
        row.locator("summary").click()
    press(row, deed)


def pasted(page):
    page.fill("#prompt", "")
    page.press("#prompt", "Control+v")
    return page.locator("#prompt")


def encoded(contents):
    return base64.b64encode(contents).decode()


def hand_over(page, kind, files, text=""):
    """A `drop` or a `paste` of files, by their names."""
    given = [[name, mimetypes.guess_type(name)[0] or "", encoded(contents)] for name, contents in files.items()]
    page.evaluate(HAND_OVER, [kind, given, text])


def png(colour, width=64, height=48):
    def chunk(contents):
        return struct.pack(">I", len(contents) - 4) + contents + struct.pack(">I", zlib.crc32(contents))

    head = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    rows = b"IDAT" + zlib.compress((b"\0" + bytes(colour) * width) * height)
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [head, rows, b"IEND"]))


def shows_image(scope, name, colour):
    canvas = scope.get_by_role("img", name=name, exact=True)
    eventually(f"{name} is drawn", lambda: canvas.evaluate(PIXEL) == [*colour, 255])


def keep(page, name):
    """KEEL_TEST_SCREENSHOTS names a folder for pictures. In Firefox, taking one breaks the page's policy on styles."""
    if (folder := os.environ.get("KEEL_TEST_SCREENSHOTS")) and page.context.browser.browser_type.name == "chromium":
        page.screenshot(path=Path(folder, f"{name}.png"))
