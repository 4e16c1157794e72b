import openai
import pytest
import tiny
from harness import Server


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    return tiny.write_all(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def serve(models):
    """Starts a server with the named models and any flags."""
    return lambda names, *flags, **environment: Server(
        *(f"{name}={models[name]}" for name in names), *flags, **environment
    )


@pytest.fixture(scope="session")
def server(serve, models):
    with serve(models) as server:
        yield server


@pytest.fixture(scope="session")
def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0)
