"""Requests that schemathesis makes up from /openapi.json get no 5xx, and answers that the schema describes."""

import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import sounds
import tiny
from harness import data_url, form

MODELS = {"Chat": "chat", "Completion": "chat", "Embedding": "embed", "Rerank": "rerank", "Classification": "classify"}
MODELS |= {"Transcription": "whisper", "Detection": "detect", "Depth": "depth", "Tag": "tag", "Answer": "answer"}


def test_no_server_error(serve, tmp_path):
    # A short context keeps each request quick.
    chat = tiny.language_model(tmp_path / "chat", 96, chat_template=tiny.CHAT_TEMPLATE)
    with serve({*MODELS.values(), "product"} - {"chat"}, f"chat={chat}") as server:
        # Made-up names would get no further than a 404.
        document = server.ask("/openapi.json").json
        document["components"]["parameters"]["name"]["schema"]["enum"] = ["product"]
        schemas = document["components"]["schemas"]
        schemas["Tensor"]["properties"]["name"]["enum"] = ["a", "b"]
        schemas["Image"]["enum"] = [data_url(tiny.png(0)), data_url(b"")]
        for request, model in MODELS.items():
            schemas[f"{request}Request"]["properties"]["model"] = {"enum": [model]}
        (tmp_path / "openapi.json").write_text(json.dumps(document))

        checks = "--checks=not_a_server_error,content_type_conformance,response_schema_conformance"
        options = [checks, "--phases=coverage,fuzzing", "--max-examples=40", "--generation-deterministic"]
        options += ["--suppress-health-check=all", "--request-timeout=120", f"--url={server.url}"]
        program = Path(sys.executable).with_name("schemathesis")
        assert subprocess.run([program, "run", "openapi.json", *options], cwd=tmp_path).returncode == 0

        routes = ["chat/completions", "completions", "embeddings", "rerank", "classifications"]
        for route in [*routes, "detections", "depths", "tags", "answers"]:
            assert server.metric(f'requests_total{{route="/v1/{route}",status="200"}}') > 0

        # No made-up file is a sound.
        for kind in ("json", "verbose_json"):
            answer = server.ask("/v1/audio/transcriptions", *form(file=sounds.wav(3), response_format=kind)).json
            jsonschema.validate(answer, schemas["Transcription"])
