"""Several hosts and accelerators: joining, stopping together, and repeatable results."""
