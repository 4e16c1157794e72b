"""Starts the command, and talks to it in plain HTTP."""

import base64
import http.client
import json
import os
import re
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

BINARY = os.environ.get("TEGULA_BINARY", Path(__file__).parents[3] / "target/debug/tegula")
ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "TEGULA_API_KEY"} | {"HF_HUB_OFFLINE": "1"}
# Only a test that is about to fail waits this long.
PATIENCE = 60
# It goes on until its client leaves.
ENDLESS = {"model": "chat", "prompt": "On and on", "max_tokens": 100_000, "ignore_eos": True}


def command(*arguments, **environment):
    arguments = [BINARY, *map(str, arguments)]
    return subprocess.run(arguments, env=ENVIRONMENT | environment, capture_output=True, text=True, timeout=PATIENCE)


def verb(*arguments):
    """What one of the other verbs computes."""
    result = command(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def data_url(file):
    return f"data:image/png;base64,{base64.b64encode(file).decode()}"


def form(**fields):
    """The body and the headers of a multipart request. A list repeats its field."""
    parts = [
        f'--edge\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n'.encode()
        + (value if isinstance(value, bytes) else value.encode())
        for name, values in fields.items()
        for value in (values if isinstance(values, list) else [values])
        if value is not None
    ]
    return b"\r\n".join([*parts, b"--edge--\r\n"]), {"Content-Type": "multipart/form-data; boundary=edge"}


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @classmethod
    def read(cls, connection):
        response = http.client.HTTPResponse(connection)
        response.begin()
        return cls(response.status, response.headers, response.read())

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def error(self):
        return self.json["error"]


class Server:
    def __init__(self, *arguments, **environment):
        self.process = subprocess.Popen(
            [BINARY, "serve", "--port=0", "--json", *map(str, arguments)],
            env=ENVIRONMENT | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        announcement = self.process.stdout.readline()
        assert announcement, self.process.stderr.read()
        self.url = json.loads(announcement)["url"]
        self.address = self.url.removeprefix("http://")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.log = "".join(self.process.communicate())
        assert "bug" not in self.log

    def connect(self):
        host, port = self.address.split(":")
        return socket.create_connection((host, port), PATIENCE)

    def head(self, path, length=None, headers=None, method=None):
        headers = {"Host": self.address, "Content-Length": length} | (headers or {})
        lines = [f"{name}: {value}\r\n" for name, value in headers.items() if value is not None]
        return f"{method or ('GET' if length is None else 'POST')} {path} HTTP/1.1\r\n{''.join(lines)}\r\n".encode()

    def send(self, path, body=None, headers=None, method=None):
        """Gives the connection, with the answer unread."""
        body = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        connection = self.connect()
        connection.sendall(self.head(path, None if body is None else len(body), headers, method) + (body or b""))
        return connection

    def ask(self, path, body=None, headers=None, method=None):
        with self.send(path, body, headers, method) as connection:
            return Reply.read(connection)

    def metric(self, name, model=None):
        labels = f'{{model="{model}"}}' if model else ""
        return float(
            re.search(rf"^tegula_{re.escape(name + labels)} (.+)$", self.ask("/metrics").body.decode(), re.M)[1]
        )

    def is_idle(self, model):
        names = ["requests_running", "requests_waiting", "cache_pages_in_use"]
        return all(self.metric(name, model) == 0 for name in names) and self.metric("body_bytes") == 0
