"""Write the report on policies from a log, from the runs that log_study.py stored."""

from pathlib import Path

import numpy as np
from run_store import load_runs

from sb3_latent.markdown import format_table

RESULTS_DIRECTORY = Path(__file__).parent / "results" / "from-log"
PLANT_GROUPS = {
    "Never tuned on": ["wind_turbine", "cement_kiln", "glass_furnace", "reactor"],
    "Tuned on": ["cstr", "ph_neutralization", "distillation", "four_tank", "boiler_drum", "hvac"],
}
CONTROL_ARMS = {
    "no-dither": "No dither",
    "default-reward": "Default reward",
    "no-latent": "No latent",
    "clone": "Clone",
}
LEGEND = """\
Each cell is the median over five logs, including the policies that were not recommended. The offset is 5% of each
actuator's range, and is not in the log. *Tripped* counts the policies that tripped the plant, with or without the
offset, and in brackets those of them that were recommended. On `cstr` and `hvac` the actuator works at a limit, so
an offset costs the PID most of what it costs the policy."""
CONTROLS_LEGEND = """\
The brackets count the recommended policies. *No latent* is the same training on the standardized history, with settings
that were chosen with the latent. *Clone* stops after imitating the log. One distillation log without a dither was
refused, and has no score."""


def load_arm(arm, plant):
    return list(load_runs(RESULTS_DIRECTORY / arm, plant).values())


def get_values(runs, key):
    """A run whose log was refused has no policy, and so no values."""
    return np.array([run[key] for run in runs if "error" not in run])


def format_median(values, spec=".2f"):
    return format(np.median(values), spec).replace("-", "−") if len(values) else ""


def count_recommended(runs):
    return f"{sum(run.get('is_recommended', False) for run in runs)} of {len(runs)}"


def count_tripped(runs):
    """Return the number of runs with a trip, with or without the offset, and of those that were recommended."""
    tripped = [run for run in runs if run.get("trip_count") or run.get("offset_trip_count")]
    return f"{len(tripped)} ({sum(run['is_recommended'] for run in tripped)})"


def build_policy_row(plant):
    runs, (pid,) = load_arm("policy", plant), load_arm("pid", plant)
    scores = get_values(runs, "score")
    return {
        "Plant": f"`{plant}`",
        "Score": format_median(scores),
        "Worst": format_median(np.sort(scores)[:1]),
        "Recommended": count_recommended(runs),
        "Tripped": count_tripped(runs),
        "Lost to an offset": format_median(scores - get_values(runs, "offset_score")),
        "The PID's loss": format_median([pid["score"] - pid["offset_score"]]),
        "Travel over the PID's": format_median(get_values(runs, "travel") / pid["travel"], ".1f"),
        "Seconds": format_median(get_values(runs, "seconds"), ".0f"),
    }


def build_control_row(plant):
    row = {"Plant": f"`{plant}`"}
    for arm, heading in CONTROL_ARMS.items():
        runs = load_arm(arm, plant)
        score = format_median(get_values(runs, "score")) or "refused"
        row[heading] = f"{score} ({count_recommended(runs)})"
    return row


if __name__ == "__main__":
    sections = ["# Policies from a log", LEGEND]
    for title, plants in PLANT_GROUPS.items():
        medians = [np.median(get_values(load_arm("policy", plant), "score")) for plant in plants]
        rows = [*map(build_policy_row, plants), {"Plant": "**Median**", "Score": f"**{format_median(medians)}**"}]
        sections += [f"## {title}", format_table(rows)]
    sections += ["## Controls", CONTROLS_LEGEND, format_table([*map(build_control_row, PLANT_GROUPS["Tuned on"])])]
    (RESULTS_DIRECTORY / "report.md").write_text("\n\n".join(sections) + "\n", encoding="utf-8")
