"""Doubts about a reading, what it leaves out, and its description for `ocl-jax inspect`."""
