"""What a user does on the page."""

import os
from pathlib import Path

from playwright.sync_api import expect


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


def keep(page, name):
    """KEEL_TEST_SCREENSHOTS names a folder for pictures. In Firefox, taking one breaks the page's policy on styles."""
    if (folder := os.environ.get("KEEL_TEST_SCREENSHOTS")) and page.context.browser.browser_type.name == "chromium":
        page.screenshot(path=Path(folder, f"{name}.png"))
