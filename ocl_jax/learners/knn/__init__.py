"""The learners that keep every sample, ACM and Hybrid. Start at `base.py`."""
