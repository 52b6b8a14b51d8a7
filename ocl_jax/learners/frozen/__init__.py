"""Baselines on the features of a frozen backbone, most of them pure functions."""
