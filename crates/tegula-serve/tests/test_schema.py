"""Requests that schemathesis makes up from /openapi.json get no 5xx, and answers that the schema describes."""

import pytest
import schemathesis
import tiny
from hypothesis import HealthCheck, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

MODELS = ["embed", "rerank", "classify", "product"]


@pytest.fixture(scope="module")
def api(serve, tmp_path_factory):
    # A short context keeps each request quick, and with one model for each task, a request need not name it.
    chat = tiny.language_model(tmp_path_factory.mktemp("short") / "chat", 128, chat_template=tiny.CHAT_TEMPLATE)
    with serve(MODELS, f"chat={chat}") as server:
        document = server.ask("/openapi.json").json
        components = document["components"]
        # Made-up names would get no further than a 404.
        components["parameters"]["name"]["schema"]["enum"] = ["product", "chat"]
        components["schemas"]["Tensor"]["properties"]["name"]["examples"] = ["a", "b"]
        for name, model in [("Chat", "chat"), ("Completion", "chat"), ("Embedding", "embed"), ("Rerank", "rerank")]:
            components["schemas"][f"{name}Request"]["properties"]["model"] = {"enum": [model]}
        components["schemas"]["ClassificationRequest"]["properties"]["model"] = {"enum": ["classify"]}
        schema = schemathesis.openapi.from_dict(document)
        schema.config.update(base_url=server.url)
        yield schema


@schemathesis.pytest.from_fixture("api").parametrize()
@settings(max_examples=40, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
def test_no_server_error(case):
    case.call_and_validate(checks=[not_a_server_error, content_type_conformance, response_schema_conformance])
