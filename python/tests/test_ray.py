import http.client
import json
import os
import runpy
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tegula.models import Embedder, Generator

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture(scope="module")
def local_ray(tmp_path_factory):
    """A cluster of our own on the loopback interface, which contacts nothing else."""
    home, monkeypatch = tmp_path_factory.mktemp("home"), pytest.MonkeyPatch()
    # Without a cluster file, Ray asks the clouds' metadata addresses where it is, even with usage statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    # On a busy machine, Serve would give up on a proxy that is still importing its modules.
    monkeypatch.setenv("RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S", "120")
    monkeypatch.setenv("RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S", "120")
    import ray

    ray.init("local", num_cpus=4, num_gpus=0, resources={"TPU": 0}, include_dashboard=False, object_store_memory=2**28)
    yield
    ray.shutdown()
    monkeypatch.undo()


@pytest.mark.filterwarnings("error:The minimum number of concurrent actors", "ignore::DeprecationWarning")
def test_each_row_comes_out_once_though_a_worker_is_killed(local_ray, tiny, tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    texts = [" ".join(chr(ord("a") + int(digit)) for digit in str(number)) for number in range(4096)]
    table = pa.table({"id": range(len(texts)), "text": texts})
    (tmp_path / "texts").mkdir()
    for start in range(0, len(texts), 512):
        pq.write_table(table.slice(start, 512), tmp_path / f"texts/{start}.parquet")

    embed_dataset = runpy.run_path(EXAMPLES / "ray_embed.py")["embed_dataset"]
    killed = tmp_path / "killed"

    class Mortal(embed_dataset.__globals__["Embed"]):
        def __call__(self, batch):
            if 2400 in batch["id"] and not killed.exists():
                killed.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return super().__call__(batch)

    embed_dataset.__globals__["Embed"] = Mortal
    embed_dataset(str(tmp_path / "texts"), str(tmp_path / "out"), str(tiny["bert"]), "text", workers=2, threads=1)

    rows = sorted(pq.read_table(tmp_path / "out").to_pylist(), key=lambda row: row["id"])
    assert killed.exists() and [(row["id"], row["text"]) for row in rows] == list(enumerate(texts))
    np.testing.assert_allclose([row["embedding"] for row in rows], Embedder(tiny["bert"]).embed(texts), atol=1e-5)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_replicas_answer_as_one_generator_does(local_ray, tiny):
    from ray import serve

    def post(body):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
        connection.request("POST", "/", json.dumps(body))
        with connection.getresponse() as response:
            return response.status, response.read().decode(), response.headers["X-Replica"]

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    application = runpy.run_path(EXAMPLES / "ray_chat.py")["application"]
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    try:
        serve.run(application(str(tiny["llama"]), replicas=2, threads=1))
        bodies = [{"messages": "a b", "max_tokens": 20, "temperature": 1, "seed": seed} for seed in range(8)]
        generator, replicas = Generator(tiny["llama"]), set()
        wanted = [(200, "".join(generator.chat(**body))) for body in bodies]
        # Ray picks replicas at random, and its proxy may hear of the second a little later.
        for _ in range(100):
            with ThreadPoolExecutor(len(bodies)) as clients:
                answers = list(clients.map(post, bodies))
            assert [answer[:2] for answer in answers] == wanted
            replicas |= {answer[2] for answer in answers}
            if len(replicas) == 2:
                break
        assert len(replicas) == 2
        assert post({"messages": "a", "n": 2})[:2] == (400, "not supported: n")
        assert post({"messages": []})[0] == 400
    finally:
        serve.shutdown()
