"""Readers of logs and datasets, and the only code that imports pandas."""
