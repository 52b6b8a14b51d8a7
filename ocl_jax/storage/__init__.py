"""Durable files: checkpoints, append-only columns, the mirror, and upgrades of old data."""
