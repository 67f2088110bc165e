"""Images, from the composer to the request."""

import base64
import re
import shutil

import pytest
from actions import choose, converse, encoded, hand_over, keep, png, press, reload, send, shows, shows_image
from playwright.sync_api import expect
from programs import FIXTURES, eventually, serving
from test_reach import FOCUSED, tab_to
from test_store import RELEASED

SEER = FIXTURES / "vision" / "qwen3vl" / "folder"
RED, BLUE = (255, 0, 0), (0, 0, 255)
GIF = base64.b64decode("R0lGODlhAQABAIAAAP8AAAAAACwAAAAAAQABAAACAkQBADs=")
DRAW = "(type) => document.createElement('canvas').toDataURL(type).split(',')[1]"
STORED_IMAGES = """() => new Promise((resolve) => {
  indexedDB.open("keel").onsuccess = ({ target }) => {
    const keys = target.result.transaction("records").objectStore("records").getAllKeys();
    keys.onsuccess = () => resolve(keys.result.filter(([, key]) => key.startsWith("image:")).length);
  };
})"""
COUNT_WRITES = """() => {
  window.written = 0;
  const put = IDBObjectStore.prototype.put;
  IDBObjectStore.prototype.put = function (record) {
    window.written += JSON.stringify(record).length;
    return put.call(this, record);
  };
}"""


@pytest.fixture(scope="module")
def small(program, tmp_path_factory):
    """It has a model that sees, and one that does not."""
    home = tmp_path_factory.mktemp("seeing")
    with serving([program, "serve", shutil.copytree(SEER, home / "seer"), FIXTURES / "llama.gguf"], home) as server:
        yield server


def pick(page, folder, files):
    for name, contents in files.items():
        (folder / name).write_bytes(contents)
    page.set_input_files("#picker", [folder / name for name in files])


def sent(relay):
    return [message.get("images", []) for message in relay.requests[-1]["messages"]]


def test_keel_answers_about_an_image(small, visit):
    page = visit(small.url)
    choose(page, "seer")
    page.click("#open-settings")
    page.fill("#num_predict", "2")
    press(page, "Done")
    hand_over(page, "paste", {"red.png": png(RED)})
    for text in ["", "Which colour?"]:
        expect(converse(page, text).locator(".figures")).to_contain_text("context")
    expect(page.locator(".note.error")).to_have_count(0)


def test_images_go_as_they_are_with_every_turn_and_version(page, relay, tmp_path):
    page.set_viewport_size({"width": 320, "height": 640})
    choose(page, "seer")
    jpeg, webp = (base64.b64decode(page.evaluate(DRAW, kind)) for kind in ["image/jpeg", "image/webp"])
    red = png(RED, 2000, 1000) + bytes(1 << 20)
    pick(page, tmp_path, {"red.png": red, "spare.png": png(BLUE), "no extension": jpeg})
    expect(page.locator("#files li")).to_have_count(3)
    hand_over(page, "drop", {"a.webp": webp})
    hand_over(page, "paste", {"b.gif": GIF})
    expect(page.locator("#files li")).to_have_count(5)
    press(page, "Remove spare.png")
    eventually("its bytes are deleted", lambda: page.evaluate(STORED_IMAGES) == 4)
    reload(page)
    shows_image(page.locator("#files"), "red.png", RED)
    keep(page, "images-draft")

    page.evaluate(COUNT_WRITES)
    images = [encoded(each) for each in [red, jpeg, webp, GIF]]
    converse(page, "")
    assert (relay.given, sent(relay)) == ([""], [images])
    converse(page, "More")
    assert page.evaluate("written") < 20_000
    reload(page)
    expect(page).to_have_title("red.png · Keel")
    press(page, "Regenerate")
    shows(page, "", "Answer 1", "More", "Answer 3")
    assert sent(relay) == [images, [], []]
    shows_image(page.locator(".said"), "red.png", RED)
    tab_to(page, "View red.png", "Shift+Tab")
    keep(page, "images-sent")
    page.keyboard.press("Enter")
    shows_image(page.get_by_role("dialog", name="red.png"), "red.png", RED)
    page.keyboard.press("Escape")
    assert page.evaluate(FOCUSED) == "View red.png"

    press(page.locator(".user").first, "Edit")
    press(page, "Remove 1. red.png")
    keep(page, "images-edit")
    press(page, "Save and send")
    shows(page, "", "Answer 4")
    assert sent(relay) == [images[1:]]
    # The version that is left shares three of them.
    press(page, "Previous version")
    press(page.locator(".user").first, "Delete")
    press(page.locator("#question"), "Delete")
    eventually("one is deleted", lambda: page.evaluate(STORED_IMAGES) == 3)
    converse(page, "Again")
    assert sent(relay) == [images[1:], [], []]


def test_a_model_that_does_not_see_is_sent_no_image_and_the_page_says_so(page, relay):
    choose(page, "llama")
    hand_over(page, "drop", {"red.png": png(RED)})
    way = "llama:latest cannot see images. Choose a model that can, such as seer:latest, or remove them"
    expect(page.locator("#sight")).to_contain_text(way)
    send(page, "What is it?")
    expect(page.locator("#banners")).to_contain_text(way)
    assert relay.requests == []
    choose(page, "seer")
    expect(page.locator("#sight")).to_be_empty()
    page.press("#prompt", "Enter")
    shows(page, "What is it?", "Answer 1")
    assert sent(relay) == [[encoded(png(RED))]]

    choose(page, "llama")
    expect(page.locator("#sight")).to_contain_text("without its 1 image")
    expect(converse(page, "Go on")).to_contain_text("not given 1 image")
    assert sent(relay) == [[], [], []]
    assert relay.given[0] == "[An image is left out: red.png]\n\nWhat is it?"


def test_images_that_cannot_be_sent_are_refused_by_name(page, relay, tmp_path):
    choose(page, "seer")
    refused = {
        "IMG_1.HEIC": (b"\0\0\0\x18ftypheic\0\0\0\0", "is not in a format that models are given. Save it as PNG, JPEG"),
        "cut.png": (png(RED)[:20], "is damaged"),
        "huge.png": (png(RED).ljust((64 << 20) + 1), "is over the 64 MiB"),
    }
    pick(page, tmp_path, {name: contents for name, (contents, _) in refused.items()})
    for name, (_, cause) in refused.items():
        expect(page.locator("#banners")).to_contain_text(f"“{name}” {cause}")

    # The message waits for images that are still being read.
    hand_over(page, "drop", {f"{number}.gif": GIF for number in range(1, 256)})
    converse(page, "Count")
    assert sent(relay) == [[encoded(GIF)] * 255]
    hand_over(page, "drop", {"256.gif": GIF, "257.gif": GIF})
    expect(page.locator("#banners")).to_contain_text("“257.gif” is past the 256 images")
    expect(page.locator("#files li")).to_have_count(1)

    # This one's two images only claim to be large, which spares the time to store them.
    (tmp_path / "chats.json").write_text(re.sub(r'"size": \d+', f'"size": {32 << 20}', RELEASED[2].read_text()))
    page.set_input_files("#archive", tmp_path / "chats.json")
    page.get_by_role("link", name="Tides").click()
    shows(page, "When is high water?", "At noon.")
    pick(page, tmp_path, {"third.png": png(RED).ljust(2 << 20)})
    expect(page.locator("#banners")).to_contain_text("“third.png” does not fit: a request holds about 66 MiB")
