"""The command line and the storage of the studies that keep one JSON file of runs for each task."""

import argparse
import json
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import torch as th

from sb3_latent.file_io import write_json


def create_parser(description: str, names: Iterable[str], seeds: range, arms: Iterable[str] = ()):
    parser = argparse.ArgumentParser(description=description)
    if arms:
        parser.add_argument("arm", choices=arms)
    parser.add_argument("names", nargs="+", choices=names)
    parser.add_argument("--seeds", type=int, nargs="+", default=seeds)
    return parser


def load_runs(directory: Path, name: str) -> dict[str, dict]:
    path = directory / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def store_missing_runs(directory: Path, names: list[str], seeds: list[int], run: Callable[[str, int], dict]) -> None:
    th.set_num_threads(1)
    warnings.simplefilter("ignore")
    for name in names:
        for seed in seeds:
            if str(seed) not in load_runs(directory, name):
                record = run(name, seed)
                write_json(directory / f"{name}.json", {**load_runs(directory, name), str(seed): record})
                print(directory.name, name, seed, record, flush=True)
