"""The everyday tasks, beside `transformers`."""
