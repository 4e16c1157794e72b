"""The checks of `hub_models.py`. Each module but `common` has `CHECKS`, which maps a model's name to its check."""
