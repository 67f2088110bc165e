"""The home page, in headless Chromium. KEEL_TEST_SCREENSHOTS names a folder to keep pictures of it in."""

import json
import os
import shutil
import signal
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright
from programs import FIXTURES, eventually, serving

expect.set_options(timeout=60_000)
MARKDOWN = """# Tides
Some **bold**, *slanted* and `<code>` text, a [link](https://example.test/a) and a [trap](javascript:alert(1)).

<img src=x onerror="window.struck = 1"><script>window.struck = 1</script> ![picture](http://127.0.0.1:1/p.png)

1. one
   - inner
2. two

| Port | Height |
|---|---|
| Brest | 7 m |

```html
<b>as it is</b>
```"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        # No name but loopback's resolves.
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[rules])


@pytest.fixture
def visit(browser):
    """Opens a server's page, which must raise no error and ask nothing of another address."""
    page, wrongs = browser.new_page(viewport={"width": 1100, "height": 640}), []

    def go(server):
        page.on("pageerror", wrongs.append)
        page.on("request", lambda request: request.url.startswith(server.url) or wrongs.append(request.url))
        page.goto(server.url)
        return page

    yield go
    page.close()
    assert wrongs == []


def say(page, model, text):
    page.select_option("#model", f"{model}:latest")
    page.fill("#prompt", text)
    page.press("#prompt", "Enter")


def keep(page, name):
    if folder := os.environ.get("KEEL_TEST_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"))


def test_a_chat_in_light_and_dark_and_on_a_phone(keel, visit):
    page = visit(keel)
    keep(page, "empty")
    for turn, (said, heard) in enumerate([("My name is Quentin. Say hello.", "ello"), ("What is my name?", "Quentin")]):
        say(page, "chat", said)
        expect(page.locator(".assistant:not(.busy) .body").nth(turn)).to_contain_text(heard)
    expect(page.locator(".figures").last).to_contain_text("tokens/s")
    expect(page.locator("#devices")).to_contain_text("CPU")
    backgrounds = set()
    for scheme in ["light", "dark"]:
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        keep(page, scheme)
    assert len(backgrounds) == 2

    page.set_viewport_size({"width": 360, "height": 700})
    expect(page.locator("#panel")).to_be_hidden()
    keep(page, "phone")
    page.click("#toggle")
    expect(page.locator("#panel")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_markdown_is_rendered_and_markup_stays_text(keel, visit):
    page, line = visit(keel), json.dumps({"message": {"content": MARKDOWN}, "done": True, "eval_count": 1})
    page.route("**/api/chat", lambda route: route.fulfill(body=line))
    say(page, "tiny", "<b>Hi</b>")
    body = page.locator(".assistant:not(.busy) .body")
    shown = {"h1": "Tides", "strong": "bold", "em": "slanted", "ol ul": "inner", "pre": "<b>as it is</b>"}
    for selector, text in shown.items():
        expect(body.locator(selector)).to_have_text(text)
    expect(body.locator("td")).to_have_text(["Brest", "7 m"])
    expect(page.locator(".user")).to_have_text("<b>Hi</b>")
    assert page.locator("#turns :is(img, script, b, [href^=javascript])").count() == 0
    assert page.evaluate("window.struck") is None
    keep(page, "markdown")


def test_stop_ends_the_answer_on_the_server(keel, visit):
    keel.create("endless", "FROM chat\nTEMPLATE {{ .Prompt }}")
    page = visit(keel)
    say(page, "endless", "tick tock " * 9)
    expect(page.locator(".busy .body")).to_contain_text("tick")
    page.click("#stop")
    expect(page.locator(".figures")).to_have_text("Stopped")
    eventually(
        "it is cancelled", lambda: 'endless:latest",outcome="cancelled"' in httpx.get(f"{keel.url}/metrics").text
    )


def test_the_key_is_asked_for_and_a_recovered_fault_is_shown(program, visit, tmp_path):
    with serving([program, "serve"], tmp_path) as server:
        server.create("tiny", f"FROM {FIXTURES}/llama.gguf\nPARAMETER num_predict 4")
    with serving([program, "serve"], tmp_path, KEEL_API_KEY="sesame") as server:
        page = visit(server)
        page.fill("#key", "sesame")
        page.press("#key", "Enter")
        say(page, "tiny", "Hi")
        expect(page.locator("#devices")).to_contain_text("none")
        (worker,) = "".join(
            path.read_text() for path in Path(f"/proc/{server.process.pid}").glob("task/*/children")
        ).split()
        os.kill(int(worker), signal.SIGKILL)
        say(page, "tiny", "Hi")
        expect(page.locator("#state")).to_have_text("Recovered from a fault")
        keep(page, "fault")
    expect(page.locator("#state")).to_have_text("The server is not answering")
