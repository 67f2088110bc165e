"""The chat of `keel run`, at a terminal."""

import httpx
import pexpect
from programs import environment


def test_a_chat_at_a_terminal(program, keel):
    keel.create("bare", "FROM chat\nTEMPLATE {{ .Prompt }}")
    settings = environment(keel.home, keel.address, TERM="xterm")

    def start():
        chat = pexpect.spawn(str(program), ["run", "bare"], env=settings, encoding="utf-8", timeout=120)
        chat.expect(">>> ")
        return chat

    def enter(line, prompt=">>> "):
        chat.send(f"{line}\r")
        chat.expect_exact("\n")
        chat.expect_exact(prompt)
        return chat.before

    chat = start()
    chat.send("tick tock " * 9 + "\r")
    chat.expect_exact("\n")
    chat.expect("tick")
    chat.sendintr()
    chat.expect(">>> ")

    enter("/load chat")
    enter("/set parameter num_predict 12")
    enter('"""What is', "... ")
    assert "Paris" in enter('the capital of France?"""')
    assert "there is no command /sail" in enter("/sail")
    enter("/save kept")
    chat.sendeof()
    chat.expect(pexpect.EOF)
    assert chat.wait() == 0
    saved = httpx.post(f"{keel.url}/api/show", json={"model": "kept"}, timeout=60).json()["messages"]
    assert saved[0] == {"role": "user", "content": "What is\nthe capital of France?"} and len(saved) == 2

    chat = start()
    chat.send("\x1b[A")
    chat.expect("/save kept")
    chat.sendintr()
    chat.expect(">>> ")

    enter("/load kept")
    enter("/set parameter num_predict 2")
    for question in ["And of Spain?", "And of Peru?"]:
        enter(question)
        enter("/save kept")
    longer = httpx.post(f"{keel.url}/api/show", json={"model": "kept"}, timeout=60).json()["messages"]
    assert longer[:2] == saved and [turn["content"] for turn in longer[2::2]] == ["And of Spain?", "And of Peru?"]
    blobs = [blob for blob in (keel.home / ".keel/models/blobs").iterdir() if blob.stat().st_size < 9999]
    said = [blob for blob in blobs if b"capital of France" in blob.read_bytes()]
    assert said and all(blob.stat().st_mode & 0o077 == 0 for blob in [*said, keel.home / ".keel/history"])
    chat.close()
