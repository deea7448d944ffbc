"""Print the table of docs/benchmarks.md on channel scaling, from the stored studies."""

from studies import load_arms, print_row

from sb3_latent.comparison.results.statistics import compute_estimate, compute_iqm_difference

PLANTS = {"cstr": "reactor", "distillation": "distillation column", "boiler": "boiler drum", "tank": "tank"}


def format_estimate(estimate: dict) -> str:
    return "{value:.1f} [{low:.1f}, {high:.1f}]".format(**estimate).replace("-", "−")


def format_area_difference(reference: dict, arm: dict) -> str:
    areas = ([run["area_under_curve"] for run in compared_arm["runs"]] for compared_arm in (reference, arm))
    return format_estimate(compute_estimate(compute_iqm_difference, *areas))


if __name__ == "__main__":
    for plant, title in PLANTS.items():
        for algo in ("sac", "ppo"):
            baseline, extractor, sentinel = load_arms(f"scaling-{algo}-{plant}").values()
            print_row(
                f"{algo.upper()}, {title}",
                format_estimate(baseline["area_under_curve"]),
                format_estimate(extractor["area_under_curve"]),
                format_area_difference(baseline, extractor),
                extractor["verdict"],
                format_area_difference(extractor, sentinel),
            )
