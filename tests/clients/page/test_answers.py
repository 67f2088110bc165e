"""How answers are asked for and shown."""

import httpx
from actions import choose, converse, hand_over, keep, pasted, press, reload, send, shows
from playwright.sync_api import expect
from programs import eventually

CODE = "def tide(hour):\n    return 2*hour*3  # <b>metres</b>"
MARKDOWN = f"""# Tides
Some **bold**, *slanted* and `<code>` text: 2*3*4, a [link](https://example.test/a_(b)) and a [trap](javascript:a).

<img src=x onerror="window.struck = 1"><script>window.struck = 1</script>

![picture](http://127.0.0.1:1/p.png)

if deep:
    dive()

1. one
   - inner
2. two

| Port | Height |
|---|--:|
| Brest | 7 m |

```python
{CODE}
```"""
SELECT = """([node, from, to]) => {
  const text = document.createTreeWalker(document.querySelector(node), NodeFilter.SHOW_TEXT).nextNode();
  getSelection().setBaseAndExtent(text, from, text, to);
}"""


def test_a_real_model_remembers_the_conversation(keel, visit):
    page = visit(keel.url)
    choose(page, "chat")
    expect(converse(page, "My name is Quentin. Say hello.")).to_contain_text("ello")
    answer = converse(page, "What is my name?")
    expect(answer).to_contain_text("Quentin")
    for figure in ["chat:latest", "tokens/s", " of 8,192"]:
        expect(answer.locator(".figures")).to_contain_text(figure)


def test_stop_ends_the_answer_on_the_server(keel, visit):
    def cancelled():
        return [line for line in httpx.get(f"{keel.url}/metrics").text.split("\n") if '"cancelled"' in line]

    keel.create("endless", "FROM chat\nTEMPLATE {{ .Prompt }}")
    page, before = visit(keel.url), cancelled()
    choose(page, "endless")
    send(page, "tick tock " * 9)
    expect(page.locator(".busy .body")).to_contain_text("tick")
    press(page, "Stop")
    expect(page.locator(".figures")).to_contain_text("Stopped")
    eventually("it is cancelled", lambda: cancelled() != before)


def test_markdown_is_rendered_and_markup_stays_text(page, relay):
    relay.hold()
    send(page, "<b>Hi</b>")
    for at in range(0, len(MARKDOWN), 7):
        relay.write(MARKDOWN[at : at + 7])
    relay.end()
    body = page.locator(".assistant:not(.busy) .body")
    shown = {"h2": "Tides", "strong": "bold", "em": "slanted", "ol ul": "inner", ".keyword >> nth=0": "def"}
    for selector, text in shown.items():
        expect(body.locator(selector)).to_have_text(text)
    expect(body.locator("td")).to_have_text(["Brest", "7 m"])
    expect(body.locator("td").last).to_have_css("text-align", "right")
    expect(body.get_by_role("link", name="link")).to_have_attribute("href", "https://example.test/a_(b)")
    for words in ["2*3*4", "if deep:\n    dive()", "<script>window.struck = 1</script>", "[trap](javascript:a)", CODE]:
        assert words in body.inner_text()
    expect(page.locator(".said")).to_have_text("<b>Hi</b>")
    assert page.locator("#turns :is(img, canvas, script, b, [href^=javascript])").count() == 0
    assert page.evaluate("window.struck") is None
    keep(page, "markdown")

    for name, text in [("Copy code", CODE), ("Copy", MARKDOWN)]:
        press(page, name)
        expect(pasted(page)).to_have_value(text)


def test_a_page_on_plain_http_from_another_machine_works_too(relay, visit):
    page = visit(relay.url.replace("127.0.0.1", "ship.local"))
    assert not page.evaluate("isSecureContext")
    converse(page, "Hi")
    reload(page)
    press(page, "Copy")
    expect(pasted(page)).to_have_value("Answer 1")


def test_a_selection_holds_while_the_answer_grows(page, relay):
    relay.hold()
    send(page, "Hi")
    relay.write("- **The tide turns")
    expect(page.locator(".body li")).to_have_text("**The tide turns")
    page.evaluate(SELECT, [".body li", 6, 16])
    # The text grows, then turns bold, and then moves into a paragraph.
    for more, sign in [(" soon", "li:has-text('soon')"), ("**", "strong"), ("\n\n- Ebb", "li > p"), ("\n\nEnd", "> p")]:
        relay.write(more)
        expect(page.locator(f".body {sign}").first).to_be_visible()
        assert page.evaluate("getSelection().toString()") == "tide turns"
    relay.end()
    expect(page.locator(".busy")).to_have_count(0)
    assert page.evaluate("getSelection().toString()") == "tide turns"


def test_the_view_follows_an_answer_unless_the_reader_has_scrolled_away(page, relay):
    relay.hold()
    send(page, "Hi")
    relay.write("line\n\n" * 60 + "first")
    expect(page.get_by_text("first", exact=True)).to_be_in_viewport()
    page.evaluate("document.querySelector('#scroller').scrollTop = 0; new Promise(requestAnimationFrame)")
    relay.write("\n\nsecond")
    expect(page.get_by_text("second", exact=True)).to_be_attached()
    expect(page.locator(".said")).to_be_in_viewport()


def test_thinking_folds_away_when_the_answer_begins(page, relay):
    relay.hold()
    send(page, "Hi")
    relay.write(thinking="Which port?")
    thought = page.get_by_text("Which port?")
    expect(thought).to_be_visible()
    relay.write("Brest")
    expect(thought).to_be_hidden()
    page.click(".assistant summary")
    relay.write(" it is")
    relay.end()
    shows(page, "Hi", "Brest it is")
    expect(thought).to_be_visible()


def test_an_edit_or_another_answer_keeps_the_earlier_one(page, relay):
    converse(page, "One")
    converse(page, "Two")
    press(page, "Regenerate")
    shows(page, "One", "Answer 1", "Two", "Answer 3")
    assert relay.given == ["One", "Answer 1", "Two"]

    press(page.locator(".user").first, "Edit")
    page.keyboard.type(" more")
    reload(page)
    send(page, "Three")
    expect(page.locator("#banners")).to_contain_text("is being edited")
    press(page, "Save and send")
    shows(page, "One more", "Answer 4")
    assert relay.given == ["One more"]

    press(page, "Previous version")
    shows(page, "One", "Answer 1", "Two", "Answer 3")
    press(page.locator(".assistant").last, "Previous version")
    reload(page)
    converse(page, "Three")
    assert relay.given == ["One", "Answer 1", "Two", "Answer 2", "Three"]
    press(page.locator(".user").first, "Next version")
    press(page.locator(".user").first, "Previous version")
    shows(page, "One", "Answer 1", "Two", "Answer 2", "Three", "Answer 5")

    press(page.locator(".user").nth(1), "Delete")
    press(page.locator("#question"), "Delete")
    shows(page, "One", "Answer 1")


def test_the_system_prompt_and_the_settings_reach_the_model(page, relay):
    choose(page, "qwen3")
    page.click("#open-settings")
    typed = {"System prompt": "Be brief", "Temperature": " 0,5", "Seed": "7", "Context, in tokens": "4,096"}
    for label, text in typed.items():
        page.locator("#settings").get_by_label(label).fill(text)
    expect(page.locator("#num_ctx-verdict")).to_contain_text("in digits alone")
    keep(page, "settings")
    reload(page)
    expect(converse(page, "Hi")).to_contain_text("“Context, in tokens” must be")
    assert relay.requests == []

    page.click("#open-settings")
    page.fill("#num_ctx", "4096")
    press(page, "Done")
    press(page, "Try again")
    shows(page, "Hi", "Answer 1")
    assert relay.given == ["Be brief", "Hi"]
    assert relay.requests[0]["model"] == "qwen3:latest"
    assert relay.requests[0]["options"] == {"temperature": 0.5, "seed": 7, "num_ctx": 4096}
    expect(page.locator("#preamble")).to_contain_text("Be brief")


def test_files_as_people_save_them_are_attached_or_refused_by_name(page, relay, tmp_path):
    text = "Marée\n```\nhaute\n"
    saved = {
        "plain.txt": text.encode(),
        "notepad.txt": text.replace("\n", "\r\n").encode("utf-8-sig"),
        "powershell.txt": text.encode("utf-16"),
        "old.txt": text.encode("cp1252"),
        "book.zip": b"PK\x03\x04\0\0",
        "huge.log": b"a" * (5 << 20),
    }
    for name, contents in saved.items():
        (tmp_path / name).write_bytes(contents)
    page.set_input_files("#picker", [tmp_path / name for name in saved])
    for cause in ["“old.txt” is not text in UTF-8", "“book.zip” is not a text file", "“huge.log” is over the 4 MiB"]:
        expect(page.locator("#banners")).to_contain_text(cause)
    reload(page)
    expect(page.locator("#files li")).to_have_count(3)
    converse(page, "Compare")
    assert relay.given == ["".join(f"{name}\n````\n{text}````\n\n" for name in [*saved][:3]) + "Compare"]
    expect(page.locator(".user summary:visible")).to_have_text([*saved][:3])


def test_text_files_are_dropped_and_pasted(page, relay):
    hand_over(page, "drop", {"a.txt": b"Ebb"})
    hand_over(page, "paste", {"picture of the text.txt": b"No"}, text="Copied words")
    hand_over(page, "paste", {"b.svg": b"<svg/>"})
    converse(page, "Compare")
    assert relay.given == ["a.txt\n```\nEbb\n```\n\nb.svg\n```\n<svg/>\n```\n\nCompare"]


def test_it_is_plain_what_the_model_did_not_see(small, visit):
    page = visit(small.url)
    choose(page, "llama")
    page.click("#open-settings")
    page.fill("#num_ctx", "256")
    page.fill("#num_predict", "3")
    page.fill("#temperature", "0")
    press(page, "Done")
    unseen = page.locator("article", has_text="Not seen by the model")
    # Each tilde is a token.
    expect(converse(page, "~" * 300)).to_contain_text("The model saw none of this message")
    expect(unseen).to_have_count(1)
    keep(page, "too-long")

    expect(converse(page, "Hi")).to_contain_text("This answer is cut short")
    expect(unseen).to_have_count(1)

    press(unseen, "Edit")
    page.fill(".user textarea:visible", "~" * 200)
    press(page, "Save and send")
    expect(page.locator(".assistant:not(.busy)")).to_contain_text("This answer is cut short")
    expect(unseen).to_have_count(0)
    expect(converse(page, "~" * 100)).to_contain_text("The model did not see the first 2 messages")
    expect(unseen).to_have_count(2)
    expect(page.locator("article").nth(2)).not_to_contain_text("Not seen")
    keep(page, "dropped")
