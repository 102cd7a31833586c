"""An OpenAI-style server with fixed delays, on loopback. Alone: mock_server.py PORT FIRST_TOKEN_S LATER_TOKEN_S"""

import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def send_json(self, status, value):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def send_event(self, data):
        event = f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))

    def do_GET(self):
        self.send_json(200, {"data": [{"id": "mock"}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.lock:
            fault = self.server.faults.get(len(self.server.requests))
            self.server.requests.append((self.path, self.headers["Authorization"], body))
        if fault == "refuse":
            return self.send_json(429, {"error": {"message": "busy"}})
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()

        start = time.monotonic() + self.server.first_token
        count = body.get("max_completion_tokens") or body["max_tokens"]
        for token in range(count):
            time.sleep(max(0, start + token * self.server.later_token - time.monotonic()))
            choice = {"delta": {"content": " a"}} if "messages" in body else {"text": " a"}
            self.send_event({"choices": [choice | {"finish_reason": "length" if token == count - 1 else None}]})
            if fault == "hang up":
                self.close_connection = True
                return
        self.send_event({"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": count}})
        self.send_event("[DONE]")
        self.wfile.write(b"0\r\n\r\n")


class MockServer(ThreadingHTTPServer):
    """`faults` maps a request's number to "refuse" or "hang up"."""

    request_queue_size = 256

    def __init__(self, port=0, first_token=0.0, later_token=0.0, faults=None):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.first_token, self.later_token, self.faults = first_token, later_token, faults or {}
        self.requests = []
        self.lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01]).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def prompts(self):
        return [body["messages"][0]["content"] for _, _, body in self.requests]


if __name__ == "__main__":
    MockServer(int(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3])).serve_forever()
