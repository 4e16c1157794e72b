"""Serves a chat model from replicas on a Ray cluster, each with a model of its own."""

import argparse
import asyncio
from typing import Any

from ray import serve
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse

import tegula
from tegula.models import Generator

OPTIONS = {"max_tokens", "temperature", "top_p", "seed", "stop", "response_format"}


class Chat:
    def __init__(self, model: str, threads: int) -> None:
        self.generator = Generator(model, threads=threads)

    async def __call__(self, request: Request) -> Response:
        """Takes JSON with `messages` and any of `OPTIONS`, and streams the answer as plain text."""
        try:
            options = dict(await request.json())
            messages = options.pop("messages", None)
            if unknown := options.keys() - OPTIONS:
                raise ValueError(f"not supported: {', '.join(sorted(unknown))}")
            reply = await asyncio.to_thread(lambda: self.generator.chat(messages, **options))
        except (TypeError, ValueError, tegula.Error) as error:
            return PlainTextResponse(str(error), status_code=400)
        # Starlette calls the iterator on worker threads, where Tegula releases the GIL.
        replica = serve.get_replica_context().replica_id.unique_id
        return StreamingResponse(reply, media_type="text/plain", headers={"X-Replica": replica})


def application(model: str, replicas: int, threads: int) -> Any:
    """Ray reserves `threads` cores for each replica, and replaces one that dies."""
    resources = {"num_cpus": threads}
    # Tegula decodes a replica's requests as one batch, so it should get more at once than Ray's default of 5.
    deployment = serve.deployment(Chat, num_replicas=replicas, max_ongoing_requests=32, ray_actor_options=resources)
    return deployment.bind(model, threads)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--replicas", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1, help="for each replica")
    serve.start(http_options={"host": "127.0.0.1", "port": 8000})
    serve.run(application(**vars(parser.parse_args())), blocking=True)
