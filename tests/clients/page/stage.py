"""Servers around the page: a relay that plays the model's part in front of Keel, and a hub to pull from."""

import contextlib
import hashlib
import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

END = {"message": {"content": ""}, "done": True, "done_reason": "stop", "eval_count": 1}
PASSED_ON = ("accept", "authorization", "content-type", "content-security-policy")


@contextlib.contextmanager
def listening(handler):
    handler.log_message = lambda *_: None
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


class Relay:
    """Keel answers all but /api/chat. There a test writes the lines, or else the answer is `Answer N`."""

    def __init__(self, keel):
        self.keel, self.client = keel, httpx.Client(trust_env=False, timeout=60)
        self.requests, self.lines, self.is_down, self.url = [], None, False, ""

    def hold(self):
        self.lines = queue.Queue()

    def write(self, content="", **more):
        self.lines.put({"message": {"content": content, **more}, "done": False})

    def end(self, line=END):
        """With None, the connection just closes."""
        self.lines.put(line)
        self.lines.put(None)

    def release(self):
        self.lines = None

    @property
    def given(self):
        return [message["content"] for message in self.requests[-1]["messages"]]

    def handler(relay):
        class Handler(BaseHTTPRequestHandler):
            def serve(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                if relay.is_down:
                    return None
                return self.chat(json.loads(body)) if self.path == "/api/chat" else self.forward(body)

            def chat(self, request):
                held = relay.lines
                relay.requests.append(request)
                self.send_response(200)
                self.send_header("content-type", "application/x-ndjson")
                self.end_headers()
                whole = [{"message": {"content": f"Answer {len(relay.requests)}"}}, END]
                for line in iter(held.get, None) if held else whole:
                    self.wfile.write(json.dumps(line).encode() + b"\n")

            def forward(self, body):
                headers = {name: self.headers[name] for name in PASSED_ON if name in self.headers}
                reply = relay.client.request(self.command, relay.keel.url + self.path, content=body, headers=headers)
                self.send_response(reply.status_code)
                for name in PASSED_ON:
                    if name in reply.headers:
                        self.send_header(name, reply.headers[name])
                self.end_headers()
                self.wfile.write(reply.content)

            do_GET = do_POST = serve

        return Handler


def hub(model, rest_may_go):
    """Every repository but `me/absent` holds `model`, whose second half waits for an event."""
    listed = {"type": "file", "path": "m.gguf", "size": len(model), "lfs": {"oid": hashlib.sha256(model).hexdigest()}}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = json.dumps([listed]).encode() if "/api/" in self.path else model
            self.send_response(404 if "absent" in self.path else 200)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: len(body) // 2])
            if body is model:
                rest_may_go.wait(60)
            self.wfile.write(body[len(body) // 2 :])

    return Handler
