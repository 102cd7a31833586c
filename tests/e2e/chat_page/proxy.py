"""A proxy in front of a server, whose chat replies the test writes piece by piece."""

import contextlib
import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        response = self.server.upstream.http.get(self.path)
        self.send_response(response.status_code)
        for name, value in response.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response.content)

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        events = self.server.events
        with contextlib.suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in iter(events.get, None):
                self.wfile.write(f"data: {event}\n\n".encode())

    def log_message(self, *_):
        pass


class Proxy(ThreadingHTTPServer):
    request_queue_size = 32

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), Handler)
        self.upstream, self.events, self.tokens = upstream, queue.Queue(), 0
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def __exit__(self, *_):
        self.hang_up()
        self.shutdown()
        self.server_close()

    def write(self, text, finish_reason=None, field="content"):
        self.tokens += 1
        choice = {"delta": {field: text}, "finish_reason": finish_reason}
        self.events.put(json.dumps({"choices": [choice], "usage": {"completion_tokens": self.tokens}}))

    def finish(self, text=""):
        self.write(text, "stop")
        self.events.put("[DONE]")
        self.hang_up()

    def hang_up(self):
        """Ends the reply in good order as HTTP sees it. Later pieces go to the next reply."""
        self.set_aside().put(None)

    def set_aside(self):
        """Leaves the reply open, and returns its events."""
        events, self.events, self.tokens = self.events, queue.Queue(), 0
        return events
