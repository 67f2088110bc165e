"""The chat page, in headless Chromium and Firefox."""

import shutil

import pytest
from actions import ready
from playwright.sync_api import expect, sync_playwright
from programs import FIXTURES, serving
from stage import Relay, listening

expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def playwright():
    with sync_playwright() as started:
        yield started


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def launch(playwright, request):
    """Starts a browser, in which no name but loopback's resolves."""
    if request.param == "chromium":
        rules = "--host-resolver-rules=MAP ship.local 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        return lambda **_: playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[rules])
    program = shutil.which("firefox-esr") or shutil.which("firefox") or pytest.skip("there is no Firefox")
    return lambda **preferences: playwright.firefox.launch(
        channel="moz-firefox",
        executable_path=program,
        firefox_user_prefs={"network.dns.forceResolve": "127.0.0.1", **preferences},
    )


@pytest.fixture(scope="module")
def browser(launch):
    started = launch()
    yield started
    started.close()


@pytest.fixture
def visit(browser):
    """Opens a tab, which must raise no error and ask nothing of another address. A test's tabs share a store."""
    contexts, wrongs = {}, []

    def go(url, within=browser, is_locked=False, path=""):
        if within not in contexts:
            contexts[within] = within.new_context(viewport={"width": 1200, "height": 720})
        page = contexts[within].new_page()
        origin = url.split("/#")[0]
        page.on("pageerror", lambda error: wrongs.append(error))
        page.on("request", lambda request: origin in request.url or wrongs.append(request.url))
        page.goto(url + path)
        return page if is_locked else ready(page)

    yield go
    for within, context in contexts.items():
        if within.is_connected():
            context.close()
    assert wrongs == []


@pytest.fixture(scope="module")
def small(program, tmp_path_factory):
    """It has two models that chat, and two that do not."""
    given = ["llama.gguf", "architectures/qwen3.gguf", "encoders/bert.gguf", "encoders/gemma.gguf"]
    with serving([program, "serve", *(FIXTURES / name for name in given)], tmp_path_factory.mktemp("small")) as server:
        yield server


@pytest.fixture
def relay(small):
    made = Relay(small)
    with listening(made.handler()) as made.url:
        yield made
        if made.lines:
            made.end(None)


@pytest.fixture
def page(visit, relay):
    return visit(relay.url)
