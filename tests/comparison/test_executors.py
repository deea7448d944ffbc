"""Crashes, timeouts and interruptions of local workers."""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
from helpers import TOY_STUDY

from sb3_latent import compare
from sb3_latent.cli import main
from sb3_latent.comparison.executors.local_executor import LocalExecutor
from sb3_latent.comparison.executors.worker_process import EnvRegistrations


def test_crashed_runs_are_reported_and_retried(tmp_path):
    options = dict(TOY_STUDY, arms=["baseline"], seeds=4, workers=1, env_kwargs={"control_directory": str(tmp_path)})
    fault_files = [Path("raise-1"), Path("die-2")]
    for fault_file in fault_files:
        fault_file.touch()
    arm = compare(**options)["arms"]["baseline"]
    assert ["error" in run for run in arm["runs"]] == [False, True, True, False]
    report_text = Path("report/report.md").read_text(encoding="utf-8")
    assert all(text in report_text for text in ("2 crashed", "injected fault", "SIGKILL"))

    for fault_file in fault_files:
        fault_file.unlink()
    assert compare(**options)["arms"]["baseline"]["failed"] == 0
    assert Path("started").read_text().split() == list("012312")


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.1)
    pytest.fail("wait_until timed out after 120 seconds")


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("ctrl_c", [True, False])
def test_resumes_after_the_driver_is_stopped(ctrl_c, tmp_path, capsys):
    arguments = ["compare", "--algo", "a2c", "--env", "toy_envs:Controlled-v0", "-n", "40", "--seeds", "3"]
    arguments += ["--workers", "1", "--eval-freq", "20"]
    arguments += ["--arms", "baseline", "--env-kwargs", f"control_directory:{str(tmp_path)!r}"]
    Path("hang-1").touch()
    # A shell that starts the tests in the background makes them ignore SIGINT.
    code = "import signal, sb3_latent.cli as c; signal.signal(2, signal.default_int_handler); exit(c.main())"
    # On Windows, getppid() keeps its value after the parent exits.
    Path("sitecustomize.py").write_text("import os; os.getppid = lambda pid=os.getppid(): pid")
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ["PYTHONPATH"]])}
    driver = subprocess.Popen([sys.executable, "-c", code, *arguments], start_new_session=True, env=variables)
    wait_until(lambda: Path("started").exists() and "1" in Path("started").read_text())
    assert main(arguments) == 2  # a second command on the same directory
    assert "in use by another comparison" in capsys.readouterr().err
    if ctrl_c:
        os.killpg(driver.pid, signal.SIGINT)
    else:
        driver.kill()
    assert driver.wait() == (130 if ctrl_c else -9)
    wait_until(lambda: has_exited(int(Path("pid-1").read_text())))

    Path("hang-1").unlink()
    assert main(arguments) == 0
    assert Path("started").read_text().split() == list("0112")


def test_stalled_run_times_out_and_nan_reward_crashes(tmp_path, capsys):
    Path("hang-0").touch()
    Path("nan-1").touch()
    arm = compare(**TOY_STUDY, arms=["baseline"], seeds=3, env_kwargs={"control_directory": str(tmp_path)}, timeout=6)[
        "arms"
    ]["baseline"]
    assert "baseline, seed 0: no progress for" in capsys.readouterr().err
    assert "Timed out" in arm["runs"][0]["error"]
    assert "Rewards must be finite, got [nan" in arm["runs"][1]["error"]
    assert arm["failed"] == 2
    assert has_exited(int(Path("pid-0").read_text()))


def test_raises_if_all_runs_crash(tmp_path):
    Path("raise-0").touch()
    with pytest.raises(RuntimeError, match=r"Every run crashed\. ZeroDivisionError: injected fault"):
        compare(**TOY_STUDY, arms=["baseline"], seeds=1, env_kwargs={"control_directory": str(tmp_path)})
    assert "injected fault" in Path("report/report.md").read_text(encoding="utf-8")


@dataclass(frozen=True)
class ProbeJob:
    name = "probe"

    def __call__(self, temporary_directory, report_progress):
        return {"gpus": os.environ.get("CUDA_VISIBLE_DEVICES"), "initialized": "torch._dynamo" in sys.modules}


def test_worker_is_initialized_and_hides_gpus_before_first_job():
    with closing(LocalExecutor(1, EnvRegistrations((), (), ""), use_gpu=False)) as executor:
        assert [result for _, result in executor.run_jobs([ProbeJob()], None, print)] == [
            {"gpus": "", "initialized": True}
        ]
