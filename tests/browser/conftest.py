"""The npm tarball, installed in an empty project, served on loopback, and opened in Chromium. `run` sets it all up."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from static import FIXTURES, serving

expect.set_options(timeout=300_000)
ONLY_LOOPBACK = "--host-resolver-rules=MAP plain.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
BLANK = """<!doctype html><link rel="icon" href="data:,">
<script type="importmap">{ "imports": { "keel-browser": "./node_modules/keel-browser/index.js" } }</script>
<script type="module">
window.keel = await import("keel-browser");
window.failure = (promise) => promise.then(() => null, ({ name, code, message }) => ({ name, code, message }));
</script>"""


def outside(variable):
    if variable not in os.environ:
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def models():
    return outside("KEEL_TEST_MODELS")


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    folder, tarball = tmp_path_factory.mktemp("project"), outside("KEEL_TEST_TARBALL")
    (folder / "package.json").write_text('{ "type": "module" }')
    subprocess.run(["npm", "install", "--offline", "--no-audit", tarball], cwd=folder, check=True)
    (folder / "index.html").write_text(BLANK)
    (folder / "site").symlink_to(tarball.parent / "site")
    (folder / "fixtures").symlink_to(FIXTURES)
    (folder / "models").symlink_to(os.environ.get("KEEL_TEST_MODELS", "absent"))
    return folder


@pytest.fixture(scope="session")
def server(project):
    with serving(project) as started:
        yield started


@pytest.fixture(scope="session")
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium


@pytest.fixture(scope="session")
def start(chromium, server, tmp_path_factory):
    """Opens a browser with a profile on the disk, as a visitor's has."""
    contexts = []

    def go(*flags):
        profile, program = tmp_path_factory.mktemp("profile"), shutil.which("chromium")
        context = chromium.launch_persistent_context(profile, executable_path=program, args=[ONLY_LOOPBACK, *flags])
        context.set_default_timeout(300_000)
        contexts.append(context)
        return context

    yield go
    for context in contexts:
        context.close()


@pytest.fixture(scope="session")
def browser(start):
    """Its tests share one cache, so each kernel is probed only once."""
    return start("--enable-unsafe-webgpu")


@pytest.fixture
def page(browser, server):
    opened, errors = browser.new_page(), []
    opened.on("pageerror", lambda error: errors.append(error))
    opened.goto(server.url)
    opened.wait_for_function("!!window.failure")
    server.asked.clear()
    yield opened
    opened.close()
    assert errors == []
