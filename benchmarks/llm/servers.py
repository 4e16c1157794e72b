"""Starts either server, and asks it for completions."""

import json
import random
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

from .files import TARGET


@dataclass
class Timing:
    """In seconds from the request."""

    first_byte: float
    last_byte: float


@dataclass
class Server:
    port: int

    def complete(self, prompt: list[int], tokens: int, stream: bool = False) -> Timing:
        """Fails unless exactly that many tokens come. Events are not parsed, since the client shares the cores."""
        body = {"model": "model", "prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
        body |= {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
        with closing(HTTPConnection("127.0.0.1", self.port)) as connection:
            start = time.perf_counter()
            connection.request("POST", "/v1/completions", json.dumps(body), {"Content-Type": "application/json"})
            response = connection.getresponse()
            text = response.readline()
            first = time.perf_counter()
            text += response.read()
            timing = Timing(first - start, time.perf_counter() - start)
        if f'"completion_tokens":{tokens},'.encode() not in text:
            sys.exit(f"The server did not give {tokens} tokens: {text[-500:]!r}")
        return timing

    def is_ready(self) -> bool:
        try:
            with closing(HTTPConnection("127.0.0.1", self.port)) as connection:
                connection.request("GET", "/health")
                return connection.getresponse().status == 200
        except ConnectionError:
            return False


@contextmanager
def _started(*command: object) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = Server(listener.getsockname()[1])
    arguments = [*map(str, command), "--port", str(server.port)]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while not server.is_ready():
                if process.poll() is not None:
                    sys.exit(f"This failed to start: {' '.join(arguments)}")
                time.sleep(0.1)
            yield server
        finally:
            process.kill()


@contextmanager
def ours(file: Path, threads: int) -> Iterator[Server]:
    with _started(TARGET / "release/tegula", "serve", f"model={file}", "--threads", threads) as server:
        yield server


@contextmanager
def theirs(tools: Path, file: Path, threads: int, *settings: object) -> Iterator[Server]:
    with _started(tools / "llama-server", "--model", file, "--threads", threads, *settings) as server:
        yield server


def new_prompt(tokens: int) -> list[int]:
    """One that no cache holds, with no special tokens."""
    return random.choices(range(1000, 30000), k=tokens)
