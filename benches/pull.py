#!/usr/bin/env python3
"""Times `keel pull` from a hub on loopback that caps each connection, with ranges and without.

usage: pull.py KEEL GGUF [MEGABYTES_A_SECOND]
"""

import contextlib
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PIECE_BYTES = 1 << 16


def seconds_to_pull(keel: str, model: bytes, rate: float, has_ranges: bool) -> float:
    listed = {"type": "file", "path": "m.gguf", "size": len(model), "lfs": {"oid": hashlib.sha256(model).hexdigest()}}

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body, status = memoryview(json.dumps([listed]).encode() if "/api/" in self.path else model), 200
            if has_ranges and "Range" in self.headers:
                start, end = self.headers["Range"].removeprefix("bytes=").split("-")
                body, status = body[int(start) : int(end or len(body)) + 1], 206
            self.send_response_only(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            started = time.monotonic()
            with contextlib.suppress(ConnectionError):
                for at in range(0, len(body), PIECE_BYTES):
                    time.sleep(max(0, started + at / rate - time.monotonic()))
                    self.wfile.write(body[at : at + PIECE_BYTES])

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub, tempfile.TemporaryDirectory() as home:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        settings = {"KEEL_HOME": home, "HF_HOME": home, "OLLAMA_MODELS": home, "KEEL_HOST": "127.0.0.1:0"}
        settings |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "NO_PROXY": "127.0.0.1"}
        started = time.monotonic()
        subprocess.run([keel, "pull", "hf.co/me/m"], env=os.environ | settings, check=True, capture_output=True)
        seconds = time.monotonic() - started
        hub.shutdown()
    return seconds


if __name__ == "__main__":
    contents, cap = Path(sys.argv[2]).read_bytes(), 1e6 * float(sys.argv[3] if sys.argv[3:] else 5)
    one, several = (seconds_to_pull(sys.argv[1], contents, cap, has_ranges) for has_ranges in [False, True])
    print(f"{one:.1f} s on one connection, and {several:.1f} s in ranges: {one / several:.1f} times as fast")
