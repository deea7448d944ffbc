"""Print the tables of docs/benchmarks.md on clean sensors, and draw their curves, from the stored studies."""

from matplotlib.figure import Figure
from studies import (
    RESULTS_DIRECTORY,
    format_speedup,
    format_steps_and_solved,
    format_verdict,
    load_arms,
    load_summary,
    print_comparisons,
    print_row,
)

from sb3_latent.comparison.results.plots import plot_curves

TASKS = {
    "dqn-lunarlander": "DQN, LunarLander",
    "dqn-acrobot": "DQN, Acrobot",
    "dqn-cartpole": "DQN, CartPole",
    "dqn-mountaincar": "DQN, MountainCar",
    "ppo-lunarlander": "PPO, LunarLander",
    "ppo-acrobot": "PPO, Acrobot (normalised)",
    "sac-pendulum": "SAC, Pendulum",
}
EXTRACTOR_ARM, FILE_ARM, FILE_BASELINE_ARM = "latent", "hyperparams/{algo}.yml", "hyperparams/{algo}.yml:baseline"
LABELS = {EXTRACTOR_ARM: "The extractor", FILE_ARM: "Our file", FILE_BASELINE_ARM: "Our file without the latent"}


def get_pairs_with_zoo(name: str, algo: str = "") -> dict[str, tuple[dict, dict]]:
    return {
        title: (load_arms(study)["baseline"], load_arms(study)[name.format(**load_summary(study)["task"])])
        for study, title in TASKS.items()
        if study.startswith(algo)
    }


def print_controls() -> None:
    study = load_arms("ppo-lunarlander")
    zoo_arm, default_arm = study["baseline"], study[EXTRACTOR_ARM]
    for name in ("scaled", "untrained", EXTRACTOR_ARM):
        arm = study[name]
        print_row(
            name,
            format_steps_and_solved(arm),
            format_speedup(zoo_arm, arm),
            format_verdict(zoo_arm, arm),
            format_speedup(arm, default_arm),
            format_verdict(arm, default_arm),
        )


def plot_all_curves() -> None:
    figure = Figure(figsize=(12, 15), layout="constrained")
    for index, study in enumerate(map(load_summary, TASKS), start=1):
        names = ["baseline", *(name.format(**study["task"]) for name in LABELS)]
        ax = figure.add_subplot(4, 2, index)
        plot_curves(study, ax, names)
        ax.get_legend().remove()
    labels = ["RL Zoo", *LABELS.values(), "Threshold"]
    figure.legend(ax.lines, labels, loc="outside lower center", ncols=len(labels), fontsize="large")
    figure.savefig(RESULTS_DIRECTORY / "curves.png", dpi=85)


if __name__ == "__main__":
    for name in LABELS:
        print_comparisons(get_pairs_with_zoo(name))
    with_latent, without_latent = get_pairs_with_zoo(FILE_ARM), get_pairs_with_zoo(FILE_BASELINE_ARM)
    print_comparisons({title: (without_latent[title][1], with_latent[title][1]) for title in with_latent})
    print_controls()
    plot_all_curves()
