"""Pictures and video to and from tensors, with their metadata."""
