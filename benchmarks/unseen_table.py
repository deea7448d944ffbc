"""Print the tables of docs/benchmarks.md on tasks that we never tuned on, from the stored studies."""

from studies import format_mean_speedup, format_speedup, load_arms, load_summary, print_comparisons, print_row

from sb3_latent.comparison.results.statistics import compute_estimate, compute_iqm_difference

TASKS = {"pendulum": "double pendulum", "reacher": "Reacher", "tanks": "four tanks", "lane": "lane keeping"}
NORMALIZED_ARM = "benchmarks/sb3_normalized.yml"
CONFIGURATIONS = {
    "PPO": ("ppo", "baseline", "latent"),
    "Normalised PPO": ("ppo", NORMALIZED_ARM, f"{NORMALIZED_ARM}:latent"),
    "SAC": ("sac", "baseline", "latent"),
}


def get_extractor_pairs(configurations=CONFIGURATIONS) -> dict[str, tuple[dict, dict]]:
    pairs = {}
    for configuration in configurations:
        algo, stock_arm, latent_arm = CONFIGURATIONS[configuration]
        for task, title in TASKS.items():
            study = load_arms(f"unseen-{algo}-{task}")
            pairs[f"{configuration}, {title}"] = study[stock_arm], study[latent_arm]
    return pairs


def find_best_stock_arm(algo: str, task: str) -> tuple[str, str]:
    """Return the better stock arm, with or without VecNormalize, by steps and then by area, and the row title."""
    study = load_arms(f"unseen-{algo}-{task}")
    stock_arm = min(
        ["baseline", NORMALIZED_ARM],
        key=lambda name: (study[name]["steps_to_solve"]["value"], -study[name]["area_under_curve"]["value"]),
    )
    return stock_arm, f"{algo.upper()}, {TASKS[task]}{' (N)' if stock_arm == NORMALIZED_ARM else ''}"


def get_default_entry_pairs(algo: str) -> dict[str, tuple[dict, dict]]:
    pairs = {}
    for task in TASKS:
        study, (stock_arm, title) = f"unseen-{algo}-{task}", find_best_stock_arm(algo, task)
        pairs[title] = load_arms(study)[stock_arm], load_arms(study)[f"hyperparams/{algo}.yml"]
    return pairs


def print_final_return(algo: str, task: str) -> None:
    """Stock DQN never stopped early, so its final returns come from the steps-to-solve study."""
    stock_arm, title = find_best_stock_arm(algo, task)
    stock_study = f"{'unseen' if algo == 'dqn' else 'final'}-{algo}-{task}"
    pair = load_arms(stock_study)[stock_arm], load_arms(f"final-{algo}-{task}")[f"hyperparams/{algo}.yml"]
    returns = [[run["final_return"] for run in arm["runs"]] for arm in pair]
    threshold = load_summary(f"unseen-{algo}-{task}")["task"]["threshold"]
    template = "{value:,.1f} [{low:,.1f}, {high:,.1f}]"
    cells = [
        f"{template.format(**arm['final_return'])} ({sum(value >= threshold for value in arm_returns)})"
        for arm, arm_returns in zip(pair, returns, strict=True)
    ]
    cells.append(template.format(**compute_estimate(compute_iqm_difference, *returns)))
    print_row(title, f"{pair[1]['runs'][0]['budget']:,}", *(cell.replace("-", "−") for cell in cells))


if __name__ == "__main__":
    for pairs in (get_extractor_pairs(), *map(get_default_entry_pairs, ("dqn", "sac", "ppo"))):
        print_comparisons(pairs)
        mujoco_pairs = [pair for title, pair in pairs.items() if "pendulum" in title or "Reacher" in title]
        print("MuJoCo's tasks alone:", format_mean_speedup(mujoco_pairs))
    for algo in ("dqn", "sac", "ppo"):
        for task in ("pendulum", "reacher"):
            print_final_return(algo, task)
    pairs_without_lane = [pair for title, pair in get_default_entry_pairs("dqn").items() if "lane" not in title]
    print("dqn.yml without lane keeping:", format_mean_speedup(pairs_without_lane))
    for configuration in CONFIGURATIONS:
        print(
            f"The extractor, {configuration}:", format_mean_speedup(list(get_extractor_pairs([configuration]).values()))
        )
    unnormalized_pairs, normalized_pairs = (
        get_extractor_pairs([configuration]).values() for configuration in ("PPO", "Normalised PPO")
    )
    cross_pairs = [
        (stock_arm, latent_arm)
        for (stock_arm, _), (_, latent_arm) in zip(normalized_pairs, unnormalized_pairs, strict=True)
    ]
    print(
        "The extractor alone, over VecNormalize alone:",
        *(format_speedup(*pair) for pair in cross_pairs),
        format_mean_speedup(cross_pairs),
    )
