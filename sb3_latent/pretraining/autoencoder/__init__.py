"""Denoising-contractive autoencoders of one observation."""
