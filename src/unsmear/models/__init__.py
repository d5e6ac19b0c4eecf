"""A network with its sampler and its weights, and tiled running."""
