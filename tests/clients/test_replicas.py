"""deploy/haproxy.cfg before two replicas that share one store."""

import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor

import httpx
from programs import ROOT, serving

CONVERSATIONS = 16


def test_a_conversation_keeps_its_replica_until_that_is_killed(program, real, tmp_path):
    with contextlib.ExitStack() as stack:
        store = str(real.home / ".ollama/models")
        one, two = (
            stack.enter_context(serving([program, "serve"], tmp_path / name, OLLAMA_MODELS=store)) for name in "12"
        )
        command = ["sh", "-c", 'KEEL_FRONT=$OLLAMA_HOST exec haproxy -db -f "$0"', ROOT / "deploy/haproxy.cfg"]
        front = stack.enter_context(serving(command, tmp_path / "front", KEEL_ONE=one.address, KEEL_TWO=two.address))
        client = stack.enter_context(httpx.Client(base_url=front.url, timeout=120))

        def ask(number, turns, server=front, **headers):
            messages = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": f"Ship {number}"}]
            # Later turns outgrow HAProxy's buffer.
            messages += [{"role": "assistant", "content": "Ho"}, {"role": "user", "content": "More"}] * turns
            body = {
                "model": "tiny",
                "messages": messages,
                "stream": False,
                "options": {"temperature": 0, "num_predict": 4},
            }
            response = client.post(
                f"{server.url}/api/chat", json={**body, "padding": "x" * 100_000 * turns}, headers=headers
            )
            return response.raise_for_status().headers.get("x-replica"), response.json()["message"]["content"]

        homes = [{ask(number, turns)[0] for turns in range(3)} for number in range(CONVERSATIONS)]
        assert set(map(frozenset, homes)) == {frozenset(["one"]), frozenset(["two"])}
        assert len({ask(number, 0, **{"x-conversation-id": "mine"})[0] for number in range(CONVERSATIONS)}) == 1
        assert client.post("/api/pull", json={"model": "tiny"}).status_code == 403

        expected = [ask(number, 0, two)[1] for number in range(CONVERSATIONS)]
        with ThreadPoolExecutor(8) as pool:
            replies = pool.map(lambda number: ask(number % CONVERSATIONS, 0), range(20 * CONVERSATIONS))
            earlier = list(itertools.islice(replies, 2 * CONVERSATIONS))
            one.process.kill()
            replicas, answers = zip(*earlier, *replies, strict=True)
        assert list(answers) == expected * 20
        assert {ask(number, 0)[0] for number in range(CONVERSATIONS)} == {"two"} and "one" in replicas
