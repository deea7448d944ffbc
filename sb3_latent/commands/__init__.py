"""The subcommands of ``sb3-latent``. Each has ``add_arguments`` and ``run``."""
