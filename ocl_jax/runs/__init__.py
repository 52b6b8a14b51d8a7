"""One run or a comparison, from the config to the results. Start at `run.py`."""
