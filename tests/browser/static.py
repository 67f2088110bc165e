"""A static server, which breaks downloads on request."""

import contextlib
import functools
import http.server
import threading
from pathlib import Path

FIXTURES = Path(__file__).parent.parent / "fixtures"


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        with contextlib.suppress(ConnectionError):
            super().do_GET()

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
