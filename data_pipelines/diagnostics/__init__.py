"""Checks of a dataset that has been read, and its description for `ocl-jax inspect`."""
