"""Who may call the server, and what a request cannot make it do."""

import socket

import openai
import pytest
import tiny
from harness import command

EMBED = ("/v1/embeddings", {"model": "embed", "input": "a"})
OPEN_ROUTES = {"/", "/page/page.js", "/openapi.json", "/health", "/v2/health/live", "/v2/health/ready"}


def test_it_listens_on_loopback(server):
    assert server.url.startswith("http://127.0.0.1:")


@pytest.mark.parametrize("host", ["0.0.0.0", "::"])
def test_another_address_needs_a_key(models, host):
    result = command("serve", models["product"], "--port=0", f"--host={host}", TEGULA_API_KEY="")
    assert result.returncode == 1 and "needs a key" in result.stderr


def test_mistakes_in_the_command_are_named(models, server):
    for arguments, named in [
        ([f"--port={server.address.split(':')[1]}"], "cannot listen"),
        (["--port=0", "--api-key="], "API key"),
        (["--port=0", "--allow-origin=example.test"], "not an origin"),
        (["--port=0", models["product"]], "two models"),
        (["--port=0", "absent"], "no such file"),
    ]:
        result = command("serve", models["product"], *arguments)
        assert result.returncode == 1 and named in result.stderr


@pytest.mark.parametrize("flags, environment", [(["--api-key=sesame"], {}), ([], {"TEGULA_API_KEY": "sesame"})])
def test_the_key_guards_all_but_the_page_and_the_probes(serve, flags, environment):
    with serve(["embed"], *flags, **environment) as server:
        routes = server.ask("/openapi.json").json["paths"] | dict.fromkeys(OPEN_ROUTES, ["get"])
        for path, [method] in routes.items():
            reply = server.ask(path.format(name="embed", version=1), method=method.upper())
            assert reply.status == (200 if path in OPEN_ROUTES else 401), path
        for given in ("Bearer sesam", "Bearer sesame!", "Bearer SESAME", "Bearer", "Basic sesame", "sesame"):
            assert server.ask(*EMBED, {"Authorization": given}).status == 401
        assert openai.OpenAI(base_url=f"{server.url}/v1", api_key="sesame").embeddings.create(model="embed", input="a")
        with pytest.raises(openai.AuthenticationError) as refusal:
            openai.OpenAI(base_url=f"{server.url}/v1", api_key="wrong").models.list()
        assert refusal.value.code == "invalid_api_key"


@pytest.mark.parametrize("path", ["/", "/health", "/v1/models", "/v2", "/absent"])
def test_other_hosts_and_origins_are_refused(server, path):
    for headers in ({"Host": "page.test"}, {"Origin": "https://page.test"}, {"Origin": "null"}):
        for method in ("GET", "POST", "OPTIONS"):
            reply = server.ask(path, headers=headers, method=method)
            assert reply.status == 403 and "Access-Control-Allow-Origin" not in reply.headers
    assert server.ask(path, headers={"Host": None}).status == 400


def test_its_own_page_may_call(server):
    assert server.ask(*EMBED, {"Origin": server.url}).status == 200
    assert server.ask(*EMBED, {"Host": "localhost:9", "Origin": "http://localhost:9"}).status == 200
    assert server.ask(*EMBED, {"Host": "localhost:9", "Origin": "http://localhost:3000"}).status == 403


def test_flags_allow_other_origins_and_hosts(serve):
    with serve(["embed"], "--allow-origin=https://app.test", "--allow-host=proxy.test", "--api-key=k") as server:
        origin, key = {"Origin": "https://app.test"}, {"Authorization": "Bearer k"}
        asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
        preflight = server.ask(EMBED[0], headers=origin | asking, method="OPTIONS")
        assert preflight.headers["Access-Control-Allow-Headers"] == "authorization"
        for reply, status in [
            (preflight, 200),
            (server.ask(*EMBED, origin | key), 200),
            (server.ask(*EMBED, origin), 401),
        ]:
            assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (status, "https://app.test")
        assert server.ask(*EMBED, key | {"Origin": "https://other.test"}).status == 403
        assert server.ask(*EMBED, key | {"Host": "proxy.test"}).status == 200


def test_the_page_may_load_nothing_from_elsewhere(server):
    page = server.ask("/")
    policy = dict(rule.split(maxsplit=1) for rule in page.headers["Content-Security-Policy"].split("; "))
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert policy["script-src"] == policy["style-src"] == policy["connect-src"] == "'self'"
    assert page.headers["Content-Type"].startswith("text/html") and page.headers["X-Content-Type-Options"] == "nosniff"


def test_no_url_is_fetched_and_no_file_is_opened(server, models, tmp_path):
    image = tmp_path / "image.png"
    image.write_bytes(tiny.png(0))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for place in (f"http://127.0.0.1:{listener.getsockname()[1]}/", str(image), image.as_uri()):
            assert (
                "data: URLs" in server.ask("/v1/classifications", {"model": "vision", "input": place}).error["message"]
            )
            message = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": place}}]}
            assert server.ask("/v1/chat/completions", {"model": "chat", "messages": [message]}).status == 400
            schema = {"type": "json_schema", "json_schema": {"schema": {"$ref": place}}}
            assert (
                server.ask("/v1/completions", {"model": "chat", "prompt": "a", "response_format": schema}).status == 400
            )
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert server.ask("/v1/embeddings", {"model": str(models["embed"]), "input": "a"}).status == 404


def test_no_prompt_is_logged(serve):
    with serve(["chat", "embed"]) as server:
        for body in ({"prompt": "secret"}, {"prompt": "a", "n": "secret"}, {"model": "secret"}, b"secret"):
            server.ask("/v1/completions", body)
        server.ask("/v1/embeddings?secret", {"input": "secret"})
        server.ask("/secret")
        assert b"secret" not in server.ask("/metrics").body
    assert server.log == ""


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b"\xff", b'{"prompt": "\\ud800"}', b'{"n": 1e999}', b'{"a":' + b"[" * 100_000], ids=len
)
def test_a_body_that_is_not_a_json_object(server, body):
    assert server.ask("/v1/completions", body).error["type"] == "invalid_request_error"
    assert server.ask("/v2/models/product/infer", body).status == 400


def test_wrong_routes_get_their_protocols_error(server):
    assert (server.ask("/v1/absent").status, server.ask("/v1/absent").error["param"]) == (404, None)
    assert isinstance(server.ask("/v2/absent").error, str) and server.ask("/v2/models/%ff").status == 400
    wrong_method = server.ask("/v1/embeddings")
    assert (wrong_method.status, wrong_method.headers["Allow"], wrong_method.error["code"]) == (405, "POST", None)
