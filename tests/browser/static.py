"""A static server, which breaks downloads on request."""

import contextlib
import functools
import http.server
import threading
import time
from pathlib import Path

FIXTURES = Path(__file__).parent.parent / "fixtures"


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        with contextlib.suppress(ConnectionError):
            self.send_piece() if "?pieces" in self.path else super().do_GET()

    def send_piece(self):
        """Honours a range, but hangs up after a fifth of the file. With `-changing`, the file is another each time."""
        whole = Path(self.translate_path(self.path)).read_bytes()
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("Content-Length", str(len(whole) - start))
        self.send_header("Content-Range", f"bytes {start}-{len(whole) - 1}/{len(whole)}")
        version = len(self.server.asked) if self.path.endswith("-changing") else 0
        self.send_header("ETag", f'"{version}"')
        self.end_headers()
        self.wfile.write(whole[start : start + len(whole) // 5 + 1])
        # A browser drops the bytes that it has not handed on when the connection ends.
        time.sleep(0.3)

    def copyfile(self, source, output):
        if self.path.endswith("?cut"):
            output.write(source.read(5000))
        else:
            super().copyfile(source, output)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(folder):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        server.url, server.asked = f"http://127.0.0.1:{server.server_port}/", []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
