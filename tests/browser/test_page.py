"""The static page, as a visitor uses it."""

import re

from playwright.sync_api import expect

BREAK_POOL = """() => {
  const original = GPUDevice.prototype.createShaderModule;
  GPUDevice.prototype.createShaderModule = function (module) {
    return original.call(this, module.label === "pool" ? { ...module, code: "not WGSL" } : module);
  };
}"""


def test_the_doctor_passes_every_kernel_but_one_that_does_not_build(page, server):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(server.url + "site/")
    page.get_by_label("Time each kernel").uncheck()
    with page.expect_worker() as started:
        page.get_by_role("button", name="Run the test").click()
    started.value.evaluate(BREAK_POOL)
    page.get_by_role("button", name="Copy the report").click(timeout=900_000)
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    report = page.evaluate("navigator.clipboard.readText()")
    passed, tried = map(int, re.search(r"(\d+) of (\d+) kernels passed", report).groups())
    assert tried > 60 and passed == tried - 1, report
    assert re.search(r"^pool +rejected +pool did not build", report, re.MULTILINE), report


def test_a_visitor_chats_and_stops_an_answer(page, server, models):
    page.goto(server.url + "site/?model=/models/smollm2-Q8_0.gguf")
    page.get_by_role("button", name="Load", exact=True).click()
    page.get_by_label("Message").fill("What is the capital of <b>France</b>? Then tell me all about it.")
    page.get_by_role("button", name="Send").click()
    expect(page.locator(".assistant")).to_contain_text(re.compile(r"\w+ \w+"))
    page.get_by_role("button", name="Stop", exact=True).click()
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    expect(page.locator(".user")).to_contain_text("<b>France</b>")
    expect(page.locator(".error")).to_have_count(0)
