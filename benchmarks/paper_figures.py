"""Plot the paper study in the paper's layout: one panel per latent size, each with the baseline DQN."""

import json
from pathlib import Path

from matplotlib.figure import Figure

from sb3_latent.comparison.results.plots import plot_curves

STUDY_DIRECTORY = Path(__file__).parent / "results/paper"
PANELS = {
    "Figure 7: 2 latents": ["paper:2"],
    "Figure 8: 4 latents": ["paper:4"],
    "Figure 9: 8 latents": ["paper:8"],
    "4 latents alone": ["latent-only:paper:4"],
}

summary = json.loads((STUDY_DIRECTORY / "summary.json").read_bytes())
figure = Figure(figsize=(11, 9), layout="constrained")
for ax, (title, arms) in zip(figure.subplots(2, 2, sharex=True, sharey=True).flat, PANELS.items(), strict=True):
    plot_curves(summary, ax, ["baseline", *arms])
    ax.set(title=title, ylim=(-450, 250))
    ax.label_outer()
figure.savefig(STUDY_DIRECTORY / "figures.png", dpi=100)
