"""From images to the features that a learner takes: decoding, the cache, the embedder."""
