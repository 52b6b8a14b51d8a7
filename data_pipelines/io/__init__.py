"""Bytes and pixels from archives, image files, videos, URLs and object stores."""
