"""
Copy the files of a finished study that the docs cite from benchmarks/runs/NAME to benchmarks/results/NAME.

A published arm that the study lacks is kept, so that a change needs new runs only of the arms that it affects.
"""

import json
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

from sb3_latent.comparison.builders.fingerprint import are_traces_close
from sb3_latent.comparison.results.report import write_report
from sb3_latent.comparison.results.summary import summarize_study

BENCHMARKS_DIRECTORY = Path(__file__).parent


def merge_summaries(published: dict, current: dict) -> dict:
    """Return the summary of the published arms, with those of ``current`` replaced."""
    if published["task"] != current["task"]:
        raise ValueError(f"The study's task is {current['task']}, expected the published {published['task']}.")
    for name in published["arms"].keys() & current["arms"].keys():
        if not are_traces_close(*(summary["arms"][name]["settings"]["trace"] for summary in (published, current))):
            raise ValueError(f"The environment of the arm {name!r} has changed. Run every arm again.")
    arms = published["arms"] | current["arms"]
    study = SimpleNamespace(
        version=current["version"],
        task=current["task"],
        controller=current["controller"] or published["controller"],
        arms={name: arm["settings"] for name, arm in arms.items()},
        load_results=lambda name: dict(enumerate(arms[name]["runs"])),
    )
    return summarize_study(study)


def publish_study(name: str) -> None:
    results_directory = BENCHMARKS_DIRECTORY / "results" / name
    summary = json.loads((BENCHMARKS_DIRECTORY / "runs" / name / "summary.json").read_bytes())
    if results_directory.exists():
        published = json.loads((results_directory / "summary.json").read_bytes())
        if published["arms"].keys() - summary["arms"].keys():
            summary = merge_summaries(published, summary)
    pages = BENCHMARKS_DIRECTORY.parent.glob("docs/*.md")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        write_report(summary, directory)
        if not any(f"results/{name}/curves.png" in page.read_text(encoding="utf-8") for page in pages):
            (directory / "curves.png").unlink()
            report = (directory / "report.md").read_text(encoding="utf-8")
            (directory / "report.md").write_text(report.replace("![Learning curves](curves.png)\n\n", ""), "utf-8")
        results_directory.mkdir(exist_ok=True)
        for path in directory.iterdir():
            shutil.copy(path, results_directory)
    if name == "paper":
        runpy.run_path(str(BENCHMARKS_DIRECTORY / "paper_figures.py"))


if __name__ == "__main__":
    publish_study(sys.argv[1])
