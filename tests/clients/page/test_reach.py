"""Everything can be reached on a phone, by keyboard, and by a screen reader."""

import os
from pathlib import Path

import pytest
from actions import converse, hand_over, keep, png, press, send, shows
from playwright.sync_api import expect
from test_answers import MARKDOWN

FOCUSED = "(({ ariaLabel, textContent }) => ariaLabel ?? textContent)(document.activeElement)"
CUT_OFF = """[...document.querySelectorAll("button, select, textarea, input, summary")]
  .filter((control) => control.checkVisibility() && control.id !== "skip")
  .filter((control) => control.getBoundingClientRect().left < 0 || control.getBoundingClientRect().right > innerWidth)
  .map((control) => control.outerHTML)"""


def tab_to(page, name, key="Tab"):
    for _ in range(40):
        page.keyboard.press(key)
        if page.evaluate(FOCUSED) == name:
            return
    pytest.fail(f"{key} never reaches {name}")


def use(page, name, key="Tab"):
    tab_to(page, name, key)
    page.keyboard.press("Enter")
    expect(page.locator(":is(header, nav, main, aside, dialog):focus-within")).to_have_count(1)


@pytest.mark.parametrize("width", [1200, 320])
def test_the_keyboard_alone_does_it_all_and_the_focus_is_never_lost(page, relay, width):
    page.set_viewport_size({"width": width, "height": 640})
    expect(page.locator("#prompt")).to_be_focused()
    relay.hold()
    page.keyboard.type("One\n")
    relay.write("Half")
    shows(page, "One", "Half")
    relay.release()
    use(page, "Stop")
    use(page, "Regenerate", "Shift+Tab")
    shows(page, "One", "Answer 2")
    expect(page.locator(".busy")).to_have_count(0)
    use(page, "Previous version", "Shift+Tab")
    assert page.evaluate(FOCUSED) == "Previous version"
    use(page, "Edit", "Shift+Tab")
    page.keyboard.press("Escape")
    assert page.evaluate(FOCUSED) == "Edit"
    use(page, "Settings", "Shift+Tab")
    page.keyboard.press("Escape")
    assert page.evaluate(FOCUSED) == "Settings"
    if width < 760:
        use(page, "Device")
        tab_to(page, "Test the GPU")
        page.keyboard.press("Escape")
        use(page, "Chats", "Shift+Tab")
    use(page, "Actions for One")
    use(page, "Delete")
    use(page, "Delete")
    expect(page.locator("#chats li")).to_have_count(0)
    expect(page.locator("nav:focus-within")).to_have_count(1)


@pytest.mark.parametrize(("width", "scheme"), [(1200, "light"), (1200, "dark"), (320, "light")])
def test_axe_finds_nothing_and_no_control_is_cut_off(page, relay, width, scheme):
    if "KEEL_TEST_AXE" not in os.environ:
        pytest.skip("KEEL_TEST_AXE does not name axe.min.js")
    if scheme == "dark" and page.context.browser.browser_type.name == "firefox":
        pytest.skip("Firefox cannot be told to change its colours")
    page.set_viewport_size({"width": width, "height": 720})
    if scheme == "dark":
        page.emulate_media(color_scheme=scheme)
    page.evaluate(f"() => {{ {Path(os.environ['KEEL_TEST_AXE']).read_text()} }}")

    def check(name):
        keep(page, f"{width}-{scheme}-{name}")
        found = page.evaluate("axe.run().then(({ violations }) => violations)")
        assert [(each["id"], [node["html"] for node in each["nodes"]]) for each in found] == [], name
        assert page.evaluate(CUT_OFF) == [], name

    check("empty")
    converse(page, "Hi " + "o" * 200)
    relay.hold()
    send(page, "Tell me of tides")
    relay.write(MARKDOWN, thinking="Which tides?")
    relay.end({"error": "every device has failed"})
    expect(page.locator(".keyword").first).to_be_visible()
    press(page.locator(".user").first, "Edit")
    hand_over(page, "drop", {f"{'wide' * 20}.png": png((0, 0, 255), 3000, 20), "tall.png": png((255, 0, 0), 20, 3000)})
    expect(page.locator("#sight")).to_contain_text("cannot see")
    expect(page.locator("#files canvas")).to_have_count(2)
    check("chat")
    press(page, "View tall.png")
    check("viewer")
    page.keyboard.press("Escape")
    openers = ["open-settings", "open-manager", *(["toggle-sidebar", "toggle-panel"] if width < 760 else [])]
    for opener in openers:
        page.click(f"#{opener}")
        check(opener)
        page.keyboard.press("Escape")
    expect(page.locator("#prompt")).to_be_in_viewport()
