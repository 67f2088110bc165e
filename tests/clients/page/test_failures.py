"""What the page does when the server is away, stops or refuses."""

from actions import converse, press, ready, reload, send, shows
from playwright.sync_api import expect
from programs import FIXTURES, eventually, serving


def test_a_message_that_failed_can_be_sent_again_and_is_never_left_out(page, relay):
    relay.is_down = True
    expect(converse(page, "One")).to_contain_text("The server could not be reached")
    expect(page.locator("#banners")).to_contain_text("The server is not answering")
    converse(page, "Two")
    relay.is_down = False
    expect(page.locator("#banners")).to_be_empty()
    reload(page)
    press(page, "Try again")
    shows(page, "One", "", "Two", "Answer 1")
    assert relay.given == ["One", "Two"]


def test_a_double_click_sends_once_and_stops_nothing(page, relay):
    relay.hold()
    page.fill("#prompt", "Hi")
    page.dblclick("#send")
    relay.write("Ahoy")
    relay.end()
    expect(page.locator(".assistant:not(.busy) .body")).to_have_text("Ahoy")
    assert len(relay.requests) == 1


def test_an_answer_that_breaks_off_is_kept_and_can_go_on(page, relay):
    relay.hold()
    send(page, "Hi")
    relay.write("The **tide**")
    expect(page.locator("strong:visible")).to_have_text("tide")
    relay.is_down = True
    relay.write(" is *high*")
    relay.end(None)
    answer = page.locator(".assistant")
    expect(answer).to_contain_text("The server stopped answering")
    expect(answer).to_contain_text("is *high*")
    expect(page.locator("#banners")).not_to_be_empty()

    relay.is_down = False
    expect(answer.locator("em")).to_have_text("high")
    relay.hold()
    press(page, "Continue")
    relay.write(" now")
    relay.end({"error": "every device has failed"})
    shows(page, "Hi", "The tide is high now")
    expect(answer).to_contain_text("every device has failed")
    assert relay.given == ["Hi", "The **tide** is *high*"]


def test_a_server_that_is_killed_and_started_again(program, models, visit, tmp_path):
    command = [program, "serve", models / "smollm2-Q8_0.gguf"]
    with serving(command, tmp_path) as server:
        page = visit(server.url)
        page.click("#open-settings")
        page.fill("#temperature", "0")
        press(page, "Done")
        send(page, "Write a long story about a ship.")
        expect(page.locator(".busy .figures")).to_contain_text("tokens/s")
        server.process.kill()
        expect(page.locator(".assistant")).to_contain_text("The server stopped answering")
    partial = page.locator(".assistant .body").inner_text().split()
    with serving(command, tmp_path, OLLAMA_HOST=server.address):
        expect(page.locator("#state")).to_have_text("Ready")
        press(page, "Continue")
        body = page.locator(".assistant .body")
        eventually("it goes on", lambda: len(body.inner_text().split()) > len(partial))
        assert len(partial) > 1 and body.inner_text().split()[: len(partial) - 1] == partial[:-1]


def test_a_wrong_key_is_named_and_asked_for_again(program, visit, tmp_path):
    with serving([program, "serve", FIXTURES / "llama.gguf"], tmp_path, KEEL_API_KEY="sesame") as server:
        page = visit(server.url, is_locked=True)
        for wrong in ["sesam", "sésame →"]:
            page.fill("#key", wrong)
            page.press("#key", "Enter")
            expect(page.locator("#key-verdict")).to_contain_text("wrong")
            expect(page.locator("#key")).to_be_focused()
        page.fill("#key", " sesame ")
        page.press("#key", "Enter")
        ready(page)
        reload(page)
        expect(page.locator("#unlock")).to_be_hidden()
    with serving([program, "serve"], tmp_path, KEEL_API_KEY="other", OLLAMA_HOST=server.address):
        expect(page.locator("#key-verdict")).to_contain_text("no longer takes")
