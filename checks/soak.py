"""Keeps `tegula serve` under many clients, of which some leave, stall or send rubbish, and checks what is left.

    cargo build --release
    python checks/soak.py target/release/tegula MODEL [--minutes 10] [--clients 64] [-- FLAGS FOR THE SERVER]

It passes if every good request got the tokens that it gets alone, every bad one a 4xx, the server's memory is level,
and in the end no page, body or connection is held. It needs Linux, from which it reads the memory.
"""

import argparse
import http.client
import json
import random
import re
import secrets
import select
import socket
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]

PATH = "/v1/completions"
# The server's patience. It is short, so that a stalled client is cut off many times in one soak.
CLIENT_TIMEOUT = 5
# A request that takes this many seconds has hung.
HUNG = 600
# How much more memory the last quarter of the soak may take than the third. The cache fills in the first half.
LEVEL = 1.05
WORDS = "the sea was calm and grey when a small boat left its harbour to look for fish far from any land".split()


class Server:
    def __init__(self, binary: Path, model: str, flags: list[str]) -> None:
        self.key = secrets.token_hex()
        own = ["--port=0", "--json", f"--client-timeout={CLIENT_TIMEOUT}", f"--api-key={self.key}"]
        self.process = subprocess.Popen([binary, "serve", f"soaked={model}", *own, *flags], stdout=subprocess.PIPE)
        assert self.process.stdout is not None
        announcement = self.process.stdout.readline() or sys.exit("the server did not start")
        self.port = int(json.loads(announcement)["url"].rsplit(":", 1)[1])

    def request(self, body: Json | bytes, length: int | None = None, target: str = f"POST {PATH}") -> bytes:
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = f"Host: localhost\r\nAuthorization: Bearer {self.key}\r\nContent-Length: {length or len(data)}"
        return f"{target} HTTP/1.1\r\n{headers}\r\n\r\n".encode() + data

    def send(self, data: bytes) -> socket.socket:
        connection = socket.create_connection(("127.0.0.1", self.port), HUNG)
        connection.sendall(data)
        return connection

    def ask(self, data: bytes) -> tuple[int, bytes]:
        with self.send(data) as connection:
            response = http.client.HTTPResponse(connection)
            response.begin()
            return response.status, response.read()

    def tokens(self, body: Json) -> list[list[int]]:
        """The tokens of each choice, streamed or not."""
        status, answer = self.ask(self.request(body))
        assert status == 200, (status, answer)
        choices: list[list[int]] = [[] for _ in range(body["n"])]
        for event in re.findall(rb"^data: (\{.*)$", answer, re.M) if body.get("stream") else [answer]:
            for choice in json.loads(event)["choices"]:
                choices[choice["index"]] += choice["token_ids"]
        return choices

    def metrics(self) -> dict[str, float]:
        text = self.ask(self.request(b"", target="GET /metrics"))[1].decode()
        return {name: float(value) for name, value in re.findall(r"^tegula_(\w+)\S* (\S+)$", text, re.M)}

    def held(self) -> dict[str, float]:
        """What is not zero, and would be in a server without clients."""
        metrics = self.metrics()
        metrics["connections"] -= 1
        names = ["cache_pages_in_use", "requests_running", "requests_waiting", "body_bytes", "connections"]
        return {name: metrics[name] for name in names if metrics[name]}

    def mebibytes(self) -> float:
        [kibibytes] = re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())
        return int(kibibytes) / 1024


def good_requests(count: int) -> list[Json]:
    """Prompts of many lengths, some of which begin alike, with several ways to choose tokens."""
    draw = random.Random(0)
    openings = [draw.choices(WORDS, k=length) for length in (0, 0, 20, 60)]
    ways: list[Json] = [
        {"temperature": 0},
        {"temperature": 1},
        {"temperature": 0.7, "top_p": 0.9, "frequency_penalty": 0.5, "logprobs": 3},
        {"temperature": 1, "n": 2},
        {"temperature": 1, "response_format": {"type": "json_object"}},
    ]
    return [
        {
            "prompt": " ".join(draw.choice(openings) + draw.choices(WORDS, k=draw.randint(1, 40))),
            "max_tokens": draw.randint(1, 48),
            "seed": seed,
            "n": 1,
            "return_token_ids": True,
            **ways[seed % len(ways)],
        }
        for seed in range(count)
    ]


@dataclass
class Client:
    """Each of its public methods is one thing that a client does. It raises if the server answers wrongly."""

    server: Server
    expected: list[tuple[Json, list[list[int]]]]
    draw: random.Random
    done: Counter[str] = field(default_factory=Counter)
    failures: list[str] = field(default_factory=list)

    def run(self, until: float) -> "Client":
        acts: list[Callable[[], None]] = [
            self.ask,
            self.leave,
            self.stall_sending,
            self.stall_reading,
            self.send_rubbish,
        ]
        while time.monotonic() < until:
            [act] = self.draw.choices(acts, [12, 3, 1, 1, 3])
            try:
                act()
            except Exception as error:
                self.failures.append(f"{act.__name__}: {error!r}")
                time.sleep(1)
            self.done[act.__name__] += 1
        return self

    def ask(self) -> None:
        body, alone = self.draw.choice(self.expected)
        tokens = self.server.tokens(body | {"stream": self.draw.random() < 0.5})
        assert tokens == alone, f"{body} gave {tokens}, and alone {alone}"

    def leave(self) -> None:
        with self.server.send(self._long_request(stream=self.draw.random() < 0.5)):
            time.sleep(self.draw.expovariate(1))

    def stall_sending(self) -> None:
        request = self._long_request()
        with self.server.send(request[: self.draw.randrange(1, len(request))]) as connection:
            assert connection.recv(12) == b"HTTP/1.1 408"

    def stall_reading(self) -> None:
        with self.server.send(self._long_request(stream=True, logprobs=20)) as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
            assert select.select([connection], [], [], HUNG)[0]
            time.sleep(self.draw.uniform(0, 2 * CLIENT_TIMEOUT))

    def send_rubbish(self) -> None:
        good = self.draw.choice(self.expected)[0]
        text, request = json.dumps(good).encode(), self.server.request
        kinds: list[Callable[[], bytes]] = [
            lambda: request(text[: self.draw.randrange(len(text))]),
            lambda: request(self.draw.randbytes(self.draw.randrange(1 << 20))),
            lambda: request(b"[" * 100_000),
            lambda: request(text, length=1 << 40),
            lambda: request(good | {self.draw.choice(list(good)): {"wrong": "type"}}),
            lambda: request(good | {"prompt": [1 << 31]}),
            lambda: request(good | {"prompt": "long " * 1_000_000}),
            lambda: request(good | {"response_format": {"type": "json_object", "schema": {"$ref": "#/absent"}}}),
            lambda: b"\0 not HTTP\r\n\r\n",
        ]
        status, answer = self.server.ask(self.draw.choice(kinds)())
        assert 400 <= status < 500, (status, answer)

    def _long_request(self, **options: Any) -> bytes:
        """A new prompt, so that the cache never stops turning over."""
        prompt = " ".join(self.draw.choices(WORDS, k=self.draw.randint(1, 60)))
        return self.server.request({"prompt": prompt, "max_tokens": 256, "ignore_eos": True, **options})


def soak(server: Server, seconds: float, client_count: int) -> list[str]:
    """Prints the figures, and gives what is wrong."""
    expected = [(body, server.tokens(body)) for body in good_requests(40)]
    before, until, memory = server.metrics(), time.monotonic() + seconds, []
    with ThreadPoolExecutor(client_count) as threads:
        runs = [
            threads.submit(Client(server, expected, random.Random(seed)).run, until) for seed in range(client_count)
        ]
        while time.monotonic() < until and server.process.poll() is None:
            memory.append(server.mebibytes())
            time.sleep(seconds / 400)
    clients = [run.result() for run in runs]
    wrong = [failure for client in clients for failure in client.failures]
    if server.process.poll() is not None:
        return [f"the server died with status {server.process.returncode}", *wrong]

    settled = time.monotonic() + 3 * CLIENT_TIMEOUT
    while (held := server.held()) and time.monotonic() < settled:
        time.sleep(0.1)
    wrong += [f"{name} is {value:g} after the last client has left" for name, value in held.items()]
    quarters = [statistics.median(memory[len(memory) * at // 4 : len(memory) * (at + 1) // 4]) for at in range(4)]
    if quarters[3] > LEVEL * quarters[2]:
        wrong.append("memory is still growing")

    after = server.metrics()
    for name, count in sum((client.done for client in clients), Counter[str]()).most_common():
        print(f"{name.replace('_', ' '):24} {count}")
    for name in ("prompt_tokens", "cached_tokens", "generated_tokens", "preemptions"):
        print(f"{name.replace('_', ' '):24} {after[f'{name}_total'] - before[f'{name}_total']:.0f}")
    print(f"{'MiB, by quarter':24} {', '.join(f'{size:.0f}' for size in quarters)}; at most {max(memory):.0f}")
    print(f"{'pages in use':24} {after['cache_pages_in_use']:.0f} of {after['cache_pages']:.0f}")

    server.process.terminate()
    if status := server.process.wait(HUNG):
        wrong.append(f"SIGTERM ended the server with status {status}")
    return wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("model", help="a language model, as `tegula serve` takes it")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--clients", type=int, default=64)
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    arguments = parser.parse_args(sys.argv[1:split])

    server = Server(arguments.binary, arguments.model, sys.argv[split + 1 :])
    try:
        wrong = soak(server, 60 * arguments.minutes, arguments.clients)
    finally:
        server.process.kill()
    print(*wrong[:20], f"{len(wrong)} failures", sep="\n")
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
