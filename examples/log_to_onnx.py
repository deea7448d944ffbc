"""From a PID's log of the motor to a closed loop without torch, as in docs/deploy.md. Needs the onnx extra."""

import argparse
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
from plants import MotorPID

EXAMPLES_DIRECTORY = Path(__file__).resolve().parent
PRETRAIN_COMMAND = (
    "sb3-latent pretrain log.csv --env plants:Motor-v0 --observations angle reference --actions command --episode run"
)


def write_log(path: Path, episode_count: int = 40) -> None:
    """Simulate a log of the motor under its PID, as a CSV file with semicolons and decimal commas."""
    env, pid, rows = gym.make("Motor-v0"), MotorPID(), []
    for episode in range(episode_count):
        reading, truncated = env.reset(seed=episode)[0], False
        pid.reset()
        while not truncated:
            rows.append([episode, *reading, command := pid(reading)])
            reading, _, _, truncated, _ = env.step(command)
    pd.DataFrame(rows, columns=["run", "angle", "reference", "command"]).to_csv(path, sep=";", decimal=",", index=False)


def run_command(command: str, working_directory: Path) -> None:
    print(f"\n$ {command}", flush=True)
    program, *arguments = command.split()
    executable = shutil.which(program, path=sysconfig.get_path("scripts")) or program
    environment = dict(
        os.environ, PYTHONPATH=os.pathsep.join([str(EXAMPLES_DIRECTORY), *sys.path[1:]]), OMP_NUM_THREADS="1"
    )
    subprocess.run([executable, *arguments], cwd=working_directory, env=environment, check=True)


def evaluate_closed_loop(policy_path: Path, episode_count: int = 30) -> float:
    """Return the mean return of the controller, which runs in a subprocess and exchanges one line per step."""
    env, total_reward = gym.make("Motor-v0"), 0.0
    command = [sys.executable, EXAMPLES_DIRECTORY / "onnx_controller.py", policy_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as controller:
        for episode in range(episode_count):
            reading, truncated = env.reset(seed=1_000 + episode)[0], False
            print("start", file=controller.stdin)
            while not truncated:
                print(*reading, file=controller.stdin, flush=True)
                reading, reward, _, truncated, _ = env.step(int(controller.stdout.readline()))
                total_reward += reward
        print(controller.communicate()[0], end="")
    return np.round(total_reward / episode_count, 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=6_000)
    parser.add_argument("--seeds", type=int, default=5, help="for the comparison with the PID")
    parser.add_argument("--out", type=Path, default=Path("output/log_to_onnx"))
    args = parser.parse_args()

    args.out.mkdir(parents=True, exist_ok=True)
    write_log(args.out / "log.csv")
    shutil.copy(EXAMPLES_DIRECTORY / "motor.yml", args.out)
    task_options = f"--algo dqn --env Motor-v0 --gym-packages plants -c motor.yml -n {args.steps}"

    run_command(PRETRAIN_COMMAND, args.out)
    run_command(f"rl_zoo3 train {task_options} --seed 0 --verbose 0", args.out)
    run_id = len(list(args.out.glob("logs/dqn/Motor-v0_*")))
    pid_options = f"--controller plants:MotorPID --threshold controller --seeds {args.seeds} --out report_{run_id}"
    run_command(
        f"sb3-latent compare {task_options} --arms motor.yml {pid_options} --eval-freq {args.steps // 12}", args.out
    )
    run_command(f"sb3-latent export logs/dqn/Motor-v0_{run_id} --out policy.onnx", args.out)
    print("\nMean return in the closed loop:", evaluate_closed_loop(args.out / "policy.onnx"))
