"""A classifier that keeps learning from pictures. Start at `classifier.py`."""
