"""Conversations in the browser's store, and as files."""

import json
import random
from pathlib import Path

import pytest
from actions import converse, menu, press, ready, reload, send, shows, shows_image
from playwright.sync_api import expect
from programs import FIXTURES

RELEASED = {version: FIXTURES / "conversations" / f"format-{version}.json" for version in [1, 2]}
WRITE_RECORDS = """([version, records]) => new Promise((resolve) => {
  const opening = indexedDB.open("keel", version);
  opening.onupgradeneeded = ({ oldVersion }) =>
    oldVersion || opening.result.createObjectStore("records", { keyPath: ["chat", "key"] }).createIndex("key", "key");
  opening.onsuccess = () => {
    const transaction = opening.result.transaction("records", "readwrite");
    records.forEach((record) => transaction.objectStore("records").put(record));
    transaction.oncomplete = () => resolve(opening.result.close());
  };
})"""
CATCH_FILES = """() => {
  window.saved = [];
  const create = URL.createObjectURL;
  URL.createObjectURL = (blob) => (blob.text().then((text) => saved.push(text)), create(blob));
}"""


def exported(page, act):
    """The text is taken on its way, since Firefox does not tell a test where a download goes."""
    page.evaluate(CATCH_FILES)
    act()
    return page.evaluate(
        "async () => { while (!saved.length) await new Promise(requestAnimationFrame); return saved[0] }"
    )


def test_a_reload_loses_nothing(page, relay):
    page.locator("#prompt").press_sequentially("A draft")
    reload(page)
    expect(page.locator("#prompt")).to_have_value("A draft")
    converse(page, "One")
    relay.hold()
    send(page, "Two")
    relay.write("Half an")
    shows(page, "One", "Answer 1", "Two", "Half an")
    page.fill("#prompt", "Next")
    reload(page)
    shows(page, "One", "Answer 1", "Two", "Half an")
    expect(page.locator("#prompt")).to_have_value("Next")
    expect(page.locator(".assistant").last).to_contain_text("Continue")


def test_conversations_are_listed_renamed_found_and_deleted(page, relay, visit):
    relay.hold()
    send(page, "<i>Tides</i>")
    expect(page.locator("#send")).to_have_text("Stop")
    press(page, "New chat")
    shows(page)
    page.fill("#prompt", "Winds")
    relay.write("Written meanwhile")
    relay.end()
    titles = page.locator("#chats a")
    expect(titles).to_have_text(["Winds", "<i>Tides</i>"])

    menu(page, "Tides", "Rename")
    page.keyboard.type("Moon\n")
    page.fill("#search", "moo")
    expect(titles).to_have_text(["Moon"])
    titles.click()
    shows(page, "<i>Tides</i>", "Written meanwhile")
    page.go_back()
    expect(page.locator("#prompt")).to_have_value("Winds")

    page.fill("#search", "")
    menu(page, "Winds", "Delete")
    press(page, "Cancel")
    expect(titles).to_have_count(2)
    menu(page, "Winds", "Delete")
    press(page.locator("#question"), "Delete")
    expect(titles).to_have_text(["Moon"])
    other = visit(relay.url)
    shows(other)
    other.get_by_role("link", name="Moon").click()
    shows(other, "<i>Tides</i>", "Written meanwhile")


def test_two_tabs_show_the_same_and_lose_nothing(page, relay, visit):
    converse(page, "One")
    other = visit(page.url)
    other.fill("#prompt", "Two")
    expect(page.locator("#prompt")).to_have_value("Two")
    relay.hold()
    other.press("#prompt", "Enter")
    relay.write("Live")
    shows(page, "One", "Answer 1", "Two", "Live")
    page.bring_to_front()
    send(page, "Three")
    expect(page.locator("#banners")).to_contain_text("Another tab is writing")

    menu(page, "One", "Delete")
    press(page.locator("#question"), "Delete")
    expect(other.locator("#banners")).to_contain_text("so it is kept")
    relay.end()
    expect(page.locator(".assistant:not(.busy)")).to_have_count(2)
    reload(page)
    shows(page, "One", "Answer 1", "Two", "Live")
    expect(page.locator("#prompt")).to_have_value("Three")


def test_tabs_that_send_without_hearing_of_each_other_make_two_versions(page, relay, visit):
    converse(page, "One")
    other = visit(page.url)
    for tab, text in [(other, "Left"), (page, "Right")]:
        tab.evaluate("() => { BroadcastChannel.prototype.postMessage = () => {} }")
        tab.bring_to_front()
        converse(tab, text)
    reload(page)
    shows(page, "One", "Answer 1", "Right", "Answer 3")
    press(page, "Previous version")
    shows(page, "One", "Answer 1", "Left", "Answer 2")


def test_a_full_store_says_so_and_saves_the_rest_once_there_is_room(launch, relay, visit, tmp_path):
    # Firefox has no limit for a page that may persist.
    limits = {"dom.quotaManager.temporaryStorage.fixedLimit": 4000, "permissions.default.persistent-storage": 2}
    browser = launch(**limits)
    page = visit(relay.url, within=browser)
    if browser.browser_type.name == "chromium":
        limit = {"origin": relay.url, "quotaSize": 4_000_000}
        page.context.new_cdp_session(page).send("Storage.overrideQuotaForOrigin", limit)
    # The first fits twice, as a draft and as a message, and the second only alone. Each letter takes two bytes.
    for name, letters in [("Old", 850_000), ("New", 1_350_000)]:
        text = "".join(map(chr, random.Random(letters).choices(range(0x4E00, 0x9FFF), k=letters)))
        (tmp_path / name).write_text(text, encoding="utf-8")
        press(page, "New chat")
        shows(page)
        page.set_input_files("#picker", tmp_path / name)
        expect(page.locator("#files li")).to_have_count(1)
        converse(page, name)
    expect(page.locator("#banners")).to_contain_text("store is full")
    everything = json.loads(exported(page, lambda: press(page.locator("#banners"), "Export all")))
    assert sorted(each["records"]["summary"]["label"] for each in everything["conversations"]) == ["New", "Old"]

    menu(page, "Old", "Delete")
    press(page.locator("#question"), "Delete")
    expect(page.locator("#banners")).to_be_empty()
    reload(page)
    shows(page, "New", "Answer 2")
    browser.close()


def test_a_store_of_a_newer_keel_is_left_alone(page):
    converse(page, "One")
    page.evaluate(WRITE_RECORDS, [3, []])
    assert "Answer 1" in exported(page, lambda: press(page.locator("#banners"), "Export all"))
    reload(page)
    expect(page.locator("#banners")).to_contain_text("A newer Keel")
    expect(converse(page, "Two")).to_contain_text("Answer 2")
    assert page.evaluate("indexedDB.databases()") == [{"name": "keel", "version": 3}]


def assert_it_is_the_released_conversation(page, version):
    page.get_by_role("link", name="Tides").click()
    shows(page, "When is high water?", "At noon.")
    expect(page.locator("#prompt")).to_have_value("And low water?")
    expect(page.locator("#preamble")).to_contain_text("Be brief")
    expect(page.locator(".file")).to_contain_text("Brest 12:00")
    if version >= 2:
        shows_image(page.locator(".said"), "harbour.png", (0, 0, 255))
        shows_image(page.locator("#files"), "sand.png", (255, 255, 0))
    press(page, "Next version")
    shows(page, "When is high water?", "At twelve")


@pytest.mark.parametrize("version", RELEASED)
def test_a_store_of_each_format_opens(relay, visit, version):
    # The store is made before the page has ever run.
    page = visit(relay.url, is_locked=True, path="/assets/icon.svg")
    (conversation,) = json.loads(RELEASED[version].read_text())["conversations"]
    records = [{"chat": conversation["id"], "key": key, "value": it} for key, it in conversation["records"].items()]
    page.evaluate(WRITE_RECORDS, [version, records])
    page.goto(relay.url)
    assert_it_is_the_released_conversation(ready(page), version)
    assert page.evaluate("indexedDB.databases()") == [{"name": "keel", "version": max(RELEASED)}]


def test_exports_hold_everything_and_imports_replace_nothing(page, tmp_path):
    def import_file(contents, words):
        Path(tmp_path, "chats.json").write_bytes(contents)
        page.set_input_files("#archive", tmp_path / "chats.json")
        expect(page.locator("#banners")).to_contain_text(words)
        press(page, "Dismiss")

    text = RELEASED[2].read_text()
    import_file(text.replace("\n", "\r\n").encode("utf-16"), "Imported 1 conversation.")
    assert json.loads(exported(page, lambda: menu(page, "Tides", "Export JSON"))) == json.loads(text)
    markdown = exported(page, lambda: menu(page, "Tides", "Export Markdown"))
    assert markdown.startswith("# Tides\n") and "## llama:latest\n\nAt **noon**.\n" in markdown
    assert "![harbour.png][00000000000000000005]" in markdown
    assert "\n[00000000000000000005]: data:image/png;base64,iVBOR" in markdown
    import_file(text.encode("utf-8-sig"), "Imported 0")
    assert_it_is_the_released_conversation(page, 2)
    import_file(text.encode(), "Imported 0")
    page.fill("#prompt", "Another draft")
    import_file(RELEASED[1].read_bytes(), "Imported 1")

    damaged = {
        text[:-20]: "is not whole JSON",
        "[]": "is not an export",
        text.replace('"version": 2', '"version": 3'): "newer Keel",
        text.replace("iVBOR", "<VBOR"): "is damaged",
        text.replace('"At twelve"', "12"): "is damaged",
        text.replace('"parent": null', '"parent": "00000000000000000003"'): "is damaged",
    }
    for contents, cause in damaged.items():
        import_file(contents.encode(), cause)
    expect(page.locator("#chats a")).to_have_text(["Tides", "Tides"])
