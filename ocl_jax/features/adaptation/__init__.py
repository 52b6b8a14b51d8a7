"""Training an adapter for a pretrained backbone, on some labelled photos."""
