"""Noise schedules and samplers, as plain functions that know nothing of the network or its conditions.

Equation numbers refer to Ho et al. 2020, "Denoising Diffusion Probabilistic Models", and Song et al. 2021,
"Denoising Diffusion Implicit Models". Time steps count from 0, so the papers' t = 1…T is 0…T−1 here.
"""
