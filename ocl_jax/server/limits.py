"""What the server refuses at once. docs/serving.md states these too."""

REQUEST_BYTES = 32 << 20
IMAGES = 64  # in a request
PIXELS = 64_000_000  # of an image
SIDE = 2048  # of a thumbnail
IDS = 10_000  # in a request
PENDING = 64  # POST requests that have not been answered
UPLOAD_SECONDS = 60
