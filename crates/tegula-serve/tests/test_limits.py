"""The table of limits in docs/serving.md, clients that are slow or leave, and shutting down."""

import json
import select
import signal
import socket
from contextlib import ExitStack

import pytest
import tiny
from harness import ENDLESS, PATIENCE, Reply, eventually

KIB = 1024
COMPLETE = "/v1/completions"
SHORT = {"model": "chat", "prompt": "a", "max_tokens": 1}
# Each event of a stream repeats the name, so a few hundred fill the buffers of a socket.
LONG_NAME = "long" * 4 * KIB
LOOP = ("/v2/models/endless/infer", {"inputs": [{"name": "x", "datatype": "FP32", "shape": [], "data": [1]}]})


def zeros(count):
    shape = {"name": "shape", "datatype": "INT64", "shape": [1], "data": [count]}
    return "/v2/models/zeros/infer", {"inputs": [shape], "parameters": {"binary_data_output": True}}


def with_schema(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


@pytest.fixture(scope="module")
def small(serve):
    with serve(["chat", "embed", "zeros", "endless"], "--max-body=128KiB", "--max-queue=3") as server:
        yield server


@pytest.fixture(scope="module")
def impatient(serve, models):
    with serve(["chat", "zeros"], f"{LONG_NAME}={models['chat']}", "--client-timeout=2") as server:
        yield server


@pytest.mark.parametrize(
    "most, request_for",
    [
        (128, lambda count: {"n": count}),
        (64, lambda count: {"prompt": ["a"] * count, "n": 2}),
        (64, lambda count: {"stop": ["z"] * count}),
        (1024, lambda count: {"stop": "z" * count}),
        (20, lambda count: {"logprobs": count}),
        (64, lambda count: {"model": "base", "max_tokens": count}),
        (63, lambda count: {"model": "base", "prompt": "a" * count}),
        (500, lambda count: with_schema({"properties": {f"p{at}": {"type": "null"} for at in range(count)}})),
    ],
)
def test_limits_of_a_generation(server, most, request_for):
    assert [server.ask(COMPLETE, SHORT | request_for(count)).status for count in (most, most + 1)] == [200, 400]


@pytest.mark.parametrize(
    "path, body, named",
    [
        (COMPLETE, SHORT | with_schema({"description": "a" * KIB * KIB}), "schema"),
        (COMPLETE, SHORT | with_schema(json.loads('{"items":' * 101 + "{}" + "}" * 101)), "schema"),
        ("/v1/chat/completions", {"model": "chat", "messages": [{}] * 16_385}, "16384"),
        ("/v1/chat/completions", {"model": "chat", "messages": [{"role": "assistant"}], "tools": [{}] * 513}, "512"),
        ("/v1/embeddings", {"model": "embed", "input": ["a"] * 4097}, "4096"),
        ("/v1/rerank", {"query": "a" * (64 * KIB + 1), "documents": ["a"]}, "65536"),
    ],
    ids=["schema size", "schema depth", "messages", "tools", "inputs", "query"],
)
def test_other_limits_are_named(server, path, body, named):
    reply = server.ask(path, body)
    assert reply.status == 400 and named in reply.error["message"]


def test_a_prompt_that_is_too_long_has_openais_code(server):
    huge = "a" * (16 * tiny.CONTEXT + 1)
    for path, body, named in [
        (COMPLETE, {"model": "base", "prompt": "a" * 64}, "64 tokens"),
        (COMPLETE, {"model": "chat", "prompt": huge}, "bytes"),
        ("/v1/chat/completions", {"model": "chat", "messages": [{"role": "user", "content": huge}]}, "bytes"),
    ]:
        error = server.ask(path, body).error
        assert error["code"] == "context_length_exceeded" and named in error["message"]


def test_the_size_of_a_body(small, server):
    assert small.ask(COMPLETE, json.dumps(SHORT).ljust(128 * KIB).encode()).status == 200
    assert small.ask(COMPLETE, json.dumps(SHORT).ljust(128 * KIB + 1).encode()).status == 413
    # A client that reads only once it has sent everything still learns why.
    assert small.ask(COMPLETE, bytes(20 * KIB * KIB)).status == 413
    with server.connect() as connection:
        connection.sendall(server.head(COMPLETE, 64 * KIB * KIB + 1))
        assert Reply.read(connection).status == 413
    with small.send(COMPLETE, headers={"Transfer-Encoding": "chunked"}, method="POST") as connection:
        connection.sendall((b"10000\r\n" + bytes(64 * KIB) + b"\r\n") * 3)
        assert Reply.read(connection).status == 413


def test_the_size_of_headers(server):
    assert [server.ask("/health", headers={"Cookie": "a" * size}).status for size in (60 * KIB, 65 * KIB)] == [200, 431]


def test_what_a_small_body_would_swell_to(small):
    assert small.ask(COMPLETE, SHORT | {"metadata": [0] * 10_000}).status == 413
    assert [small.ask(*zeros(count)).status for count in (1000, KIB * KIB)] == [200, 413]
    assert small.ask(*zeros(1 << 50)).status in (413, 503)


def test_the_memory_of_all_bodies(small):
    with ExitStack() as uploads:
        for _ in range(7):
            connection = uploads.enter_context(small.connect())
            connection.sendall(small.head(COMPLETE, 128 * KIB) + bytes(127 * KIB))
        eventually(lambda: small.metric("body_bytes") == 7 * 127 * KIB)
        assert small.ask(COMPLETE, bytes(100 * KIB)).status == 503
        assert small.ask(COMPLETE, SHORT).status == 200
    eventually(lambda: small.is_idle("chat"))


@pytest.mark.parametrize("model, path, body", [("chat", COMPLETE, ENDLESS), ("endless", *LOOP)])
def test_a_full_queue_refuses_at_once_and_empties_when_its_clients_leave(small, model, path, body):
    with ExitStack() as clients:
        for _ in range(3):
            clients.enter_context(small.send(path, body))
        eventually(lambda: small.metric("requests_running", model) + small.metric("requests_waiting", model) == 3)
        reply = small.ask(path, body)
        assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
        assert small.ask("/v1/embeddings", {"input": "a"}).status == 200
    eventually(lambda: small.is_idle(model))


def test_more_choices_than_the_queue_could_ever_hold(small):
    assert [small.ask(COMPLETE, SHORT | {"n": n}).status for n in (3, 4)] == [200, 400]


def test_the_number_of_connections(serve):
    with serve(["zeros"], "--max-connections=2") as server:
        with server.connect(), server.connect():
            assert server.ask("/health").status == 503
        eventually(lambda: server.ask("/health").status == 200)


@pytest.mark.parametrize("options", [{}, {"stream": True}, {"n": 3}, {"logit_bias": {str(tiny.END_OF_TEXT): 100}}])
def test_a_client_that_leaves_frees_its_pages(server, options):
    with server.send(COMPLETE, ENDLESS | options):
        eventually(lambda: server.metric("cache_pages_in_use", "chat") > 0)
    eventually(lambda: server.is_idle("chat"))


def test_a_client_that_leaves_is_noticed_after_stray_bytes(server):
    body = json.dumps(ENDLESS).encode()
    with server.connect() as connection:
        connection.sendall(server.head(COMPLETE, len(body)) + body + b"\r\n")
        eventually(lambda: server.metric("cache_pages_in_use", "chat") > 0)
    eventually(lambda: server.is_idle("chat"))


@pytest.mark.parametrize(
    "options",
    [with_schema({"enum": [f"{number:040}" for number in range(50)]}), {"logit_bias": dict.fromkeys(range(250), 0.5)}],
)
def test_what_each_choice_copies_counts_as_memory(serve, options):
    with serve(["chat"], "--max-body=128KiB") as server:
        assert server.ask(COMPLETE, SHORT | options).status == 200
        assert server.ask(COMPLETE, SHORT | options | {"n": 128}).status == 413


def test_a_special_token_cannot_be_replaced(server):
    chat = {"model": "chat", "messages": [{"role": "user", "content": "a"}], "max_tokens": 1}
    reply = server.ask("/v1/chat/completions", chat | {"chat_template_kwargs": {"eos_token": "a"}})
    assert reply.status == 400 and b"eos_token" in reply.body


def test_minus_one_is_no_seed_and_no_limit(server):
    request = SHORT | {"seed": -1, "max_tokens": -1, "temperature": 2, "ignore_eos": True, "return_token_ids": True}
    first, second = (json.loads(server.ask(COMPLETE, request).body)["choices"][0]["token_ids"] for _ in range(2))
    assert len(first) == 16 and first != second


def test_slow_senders_are_cut_off(impatient):
    with ExitStack() as stack:
        idle, in_headers, in_body, dripping = (stack.enter_context(impatient.connect()) for _ in range(4))
        in_headers.sendall(impatient.head(COMPLETE, 10)[:-2])
        in_body.sendall(impatient.head(COMPLETE, 10) + b"{")
        dripping.sendall(impatient.head(COMPLETE, 10 * PATIENCE))
        assert impatient.ask(COMPLETE, SHORT).status == 200
        while not select.select([dripping], [], [], 0.1)[0]:
            dripping.sendall(b" ")
        assert [Reply.read(connection).status for connection in (in_headers, in_body, dripping)] == [408] * 3
        assert idle.recv(1) == b""


@pytest.mark.parametrize(
    "path, body", [zeros(8 * KIB * KIB), (COMPLETE, ENDLESS | {"stream": True, "model": LONG_NAME})]
)
def test_a_reader_that_stalls_is_cut_off(impatient, path, body):
    with impatient.send(path, body) as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, KIB)
        assert connection.recv(12) == b"HTTP/1.1 200"
        assert impatient.ask(COMPLETE, SHORT).status == 200
        eventually(lambda: impatient.metric("connections") == 1 and impatient.is_idle(LONG_NAME))


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_running_requests_finish(serve, signal_number):
    if signal.getsignal(signal_number) == signal.SIG_IGN:
        pytest.skip("a background job passes on that it ignores Ctrl-C")
    body = json.dumps(ENDLESS | {"max_tokens": 200}).encode()
    with serve(["chat"]) as server, server.connect() as idle, server.connect() as uploading:
        uploading.sendall(server.head(COMPLETE, len(body)) + body[:-1])
        eventually(lambda: server.metric("body_bytes") > 0)
        with server.send(COMPLETE, ENDLESS | {"max_tokens": 200, "stream": True}) as streaming:
            streaming.recv(1, socket.MSG_PEEK)
            server.process.send_signal(signal_number)
            assert idle.recv(1) == b""
            uploading.sendall(body[-1:])
            assert Reply.read(streaming).body.endswith(b'"finish_reason":"length"}]}\n\ndata: [DONE]\n\n')
        assert Reply.read(uploading).json["usage"]["completion_tokens"] == 200
        assert server.process.wait(PATIENCE) == 0


def test_a_second_signal_ends_it_at_once(serve):
    with serve(["endless"]) as server, server.send(*LOOP):
        eventually(lambda: server.metric("requests_running", "endless") == 1)
        server.process.terminate()
        assert "another signal" in server.process.stderr.readline()
        server.process.terminate()
        assert server.process.wait(PATIENCE) == -signal.SIGTERM


def test_metrics_count_what_was_done(serve):
    with serve(["chat"]) as server:
        server.ask(COMPLETE, ENDLESS | {"prompt": "abc", "max_tokens": 5, "n": 2})
        server.ask(COMPLETE, {})
        expected = {"prompt_tokens_total": 3, "generated_tokens_total": 10, "request_seconds_count": 1}
        expected |= {"time_to_first_token_seconds_count": 1, "requests_running": 0, "cache_pages_in_use": 0}
        assert {name: server.metric(name, "chat") for name in expected} == expected
        assert server.metric('requests_total{route="/v1/completions",status="400"}') == 1
