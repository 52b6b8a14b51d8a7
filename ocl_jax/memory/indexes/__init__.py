"""The indexes that search a log of samples. `index.py` is their interface."""
