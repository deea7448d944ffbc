"""Pretraining of encoders: the autoencoder recipes and the observer."""
