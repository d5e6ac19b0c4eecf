"""Turbulence, motion and the camera. Tensors in, tensors out."""
