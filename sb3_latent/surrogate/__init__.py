"""Pretraining of a policy inside a fitted model of the plant."""
