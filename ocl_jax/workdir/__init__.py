"""A work directory: its files, its setup, its journal, and the checks on resuming."""
