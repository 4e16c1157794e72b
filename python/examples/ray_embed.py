"""Embeds a text column of a Parquet dataset on a pool of Ray actors, each with a model of its own."""

import argparse
from typing import Any

import ray

from tegula.models import Embedder


class Embed:
    """Ray makes one of these in each actor, and calls it on batches of rows."""

    def __init__(self, model: str, column: str, threads: int) -> None:
        self.embedder = Embedder(model, threads=threads)
        self.column = column

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        texts = ["" if text is None else text for text in batch[self.column]]
        return {**batch, "embedding": self.embedder.embed(texts)}


def embed_dataset(source: str, destination: str, model: str, column: str, workers: int, threads: int) -> None:
    """If an actor dies, Ray starts another and gives it the unfinished batches."""
    # Ray sizes blocks by their bytes, and one block of short texts could keep all workers but one waiting for long.
    blocks = ray.data.read_parquet(source).repartition(target_num_rows_per_block=1024)
    embedded = blocks.map_batches(
        Embed,
        fn_constructor_args=(model, column, threads),
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=threads,
        batch_size=256,
    )
    embedded.write_parquet(destination, mode="error")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("destination", help="a folder that does not exist yet")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--column", default="text")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1, help="for each worker")
    embed_dataset(**vars(parser.parse_args()))
