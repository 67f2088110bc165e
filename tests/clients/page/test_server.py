"""The server's models and devices."""

import os
import signal
import threading
from pathlib import Path

import pytest
from actions import converse, keep, press, reload
from playwright.sync_api import expect
from programs import FIXTURES, serving
from stage import hub, listening


def test_only_models_that_can_chat_are_offered(page):
    page.click("#open-manager")
    expect(page.locator("#models li", has_text="embeddings")).to_have_count(2)
    expect(page.locator("#models li", has_text="chat")).to_have_count(2)
    assert sorted(page.locator("#model option").all_inner_texts()) == ["llama:latest", "qwen3:latest"]


def test_a_model_is_pulled_with_progress_and_removed(program, visit, tmp_path):
    rest_may_go = threading.Event()
    with (
        listening(hub((FIXTURES / "llama.gguf").read_bytes(), rest_may_go)) as url,
        serving([program, "serve"], tmp_path, HF_ENDPOINT=url) as server,
    ):
        page = visit(server.url, is_locked=True)
        press(page, "Get a model")
        page.keyboard.type("hf.co/me/absent\n")
        expect(page.locator("#outcome")).to_contain_text("hf.co/me/absent was not pulled")
        page.fill("#pull-name", " ollama run hf.co/me/ship ")
        press(page, "Pull")
        expect(page.locator("#pull-status")).to_contain_text(" of ")
        keep(page, "pull")
        rest_may_go.set()
        expect(page.locator("#outcome")).to_have_text("Pulled hf.co/me/ship.")
        expect(page.locator("#model")).to_have_value("hf.co/me/ship:latest")

        press(page, "Remove hf.co/me/ship:latest")
        press(page.locator("#question"), "Remove")
        expect(page.locator("#models li")).to_have_count(0)
        assert "ship" not in server.command(program, "list")


@pytest.fixture
def on_a_gpu(program, tmp_path):
    """One of its model's layers is on a Vulkan adapter."""
    (tmp_path / "Modelfile").write_text(f"FROM {FIXTURES}/llama.gguf\nPARAMETER num_predict 4\nPARAMETER num_gpu 1")
    with serving([program, "serve"], tmp_path, KEEL_DEVICE="gpu,cpu", WGPU_BACKEND="vulkan") as server:
        server.command(program, "create", "tiny", "-f", tmp_path / "Modelfile")
        yield server


def test_the_panel_has_the_adapter_its_layers_and_a_fault_that_outlives_the_model(on_a_gpu, visit):
    page = visit(on_a_gpu.url)
    converse(page, "Hi")
    devices, faults = page.locator("#devices"), page.locator("#faults")
    for words in ["Vulkan", "1 of 2 layers on the CPU", "KV cache"]:
        expect(devices).to_contain_text(words)
    expect(devices.locator(".placement").first).to_contain_text("1 of 2 layers on")
    expect(faults).to_contain_text("None")

    lists = Path(f"/proc/{on_a_gpu.process.pid}").glob("task/*/children")
    (worker,) = "".join(path.read_text() for path in lists).split()
    os.kill(int(worker), signal.SIGKILL)
    expect(converse(page, "Hi").locator(".error")).to_have_count(0)
    expect(page.locator("#state")).to_have_text("Recovered from a fault")
    expect(devices).to_contain_text("1, recovered")
    keep(page, "fault")

    press(page, "Unload tiny:latest")
    expect(devices).to_contain_text("None")
    reload(page)
    expect(faults.locator("time")).to_have_count(1)
    expect(faults).to_contain_text("SIGKILL")


def test_the_doctor_says_which_kernels_passed(on_a_gpu, visit, browser):
    if browser.browser_type.name != "chromium":
        pytest.skip("a whole run of the doctor is made only once")
    page = visit(on_a_gpu.url)
    press(page, "Test the GPU")
    expect(page.locator("#doctor progress").first).to_be_visible()
    reload(page)
    card = page.locator("#doctor .card").first
    expect(card).to_contain_text("It can run models", timeout=600_000)
    card.locator("summary", has_text="passed").click()
    expect(card.locator("[data-key=passed] li", has_text="rope").first).to_be_visible()
    keep(page, "doctor")


def test_a_doctor_with_no_adapter_says_why(page):
    press(page, "Test the GPU")
    expect(page.locator("#doctor")).to_contain_text("the device list has only the CPU")
