"""Hybrid: neighbours, class statistics and recent labels in one learned blend."""
