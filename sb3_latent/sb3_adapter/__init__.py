"""The only code that inspects stack frames, patches a model or calls SB3's private methods."""
