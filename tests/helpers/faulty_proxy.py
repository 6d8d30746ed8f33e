"""A loopback proxy in front of a real registry, through which a test spoils chosen requests."""

import http.client
import http.server
import re
import socket
import threading
from contextlib import suppress


class FaultyProxy:
    def __init__(self, registry):
        self.seen = []  # "METHOD PATH"
        self.rules = []
        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.proxy, self._server.registry = self, registry
        self.host = f"127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()

    def repository(self):
        return f"{self.host}/tf-gpu"

    def on(self, pattern, action, times=None, over=-1):
        """`action` answers requests whose "METHOD PATH" matches. It is (status, headers, body), or a function of the
        request that returns those, or None to let the request through. Its body must be longer than `over`."""
        self.rules.append({"pattern": pattern, "action": action, "left": times, "over": over})


class _Handler(http.server.BaseHTTPRequestHandler):
    def handle(self):
        # Clients try TLS first. A lost connection is passed on as one.
        with suppress(OSError, ValueError, http.client.HTTPException):
            if self.connection.recv(1, socket.MSG_PEEK) == b"\x16":
                self.connection.recv(65536)
                self.wfile.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            else:
                super().handle()

    def log_message(self, *args):
        pass

    def _serve(self):
        proxy, line = self.server.proxy, f"{self.command} {self.path}"
        proxy.seen.append(line)
        self.body = self._body()
        answer = None
        for rule in proxy.rules:
            if (
                answer is None
                and rule["left"] != 0
                and re.search(rule["pattern"], line)
                and len(self.body) > rule["over"]
            ):
                rule["left"] = rule["left"] and rule["left"] - 1
                answer = rule["action"](self) if callable(rule["action"]) else rule["action"]
        status, headers, body = answer or self.forward()
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | headers | {"Connection": "close"}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def _body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = bytearray()
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return bytes(body)

    def forward(self):
        headers = {name: ", ".join(self.headers.get_all(name)) for name in self.headers if name != "Transfer-Encoding"}
        connection = http.client.HTTPConnection(self.server.registry.host, timeout=60)
        try:
            connection.request(self.command, self.path, self.body, headers)
            reply = connection.getresponse()
            kept = {name: value for name, value in reply.getheaders() if name != "Transfer-Encoding"}
            return reply.status, kept, reply.read()
        finally:
            connection.close()
