"""Execution of jobs in local worker processes."""

import multiprocessing
import os
import signal
import tempfile
import threading
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from multiprocessing import connection
from pathlib import Path
from typing import Any

import loky

from sb3_latent.comparison.executors.base_executor import BaseExecutor
from sb3_latent.comparison.executors.worker_process import EnvRegistrations, Job, execute_job

_SINGLE_THREAD_VARIABLES = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class LocalExecutor(BaseExecutor):
    """Each worker has its own process pool, so that a killed worker fails only the job that it was running."""

    def __init__(self, worker_count: int | None, registrations: EnvRegistrations, use_gpu: bool) -> None:
        self.max_concurrent_jobs = worker_count or loky.cpu_count()
        self._registrations = registrations
        self._environment_variables = {**_SINGLE_THREAD_VARIABLES, **({} if use_gpu else {"CUDA_VISIBLE_DEVICES": ""})}
        self._heartbeat_directory = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        # Nothing is sent: workers read EOF once the operating system closes the writer of a killed driver.
        self._liveness_reader, self._liveness_writer = multiprocessing.Pipe(duplex=False)
        self._idle_pools: list[loky.ProcessPoolExecutor] = []
        self._running_jobs: dict[Future, tuple[loky.ProcessPoolExecutor, Path]] = {}  # (pool, heartbeat file)

    def submit_job(self, job: Job) -> Future:
        pool = self._idle_pools.pop() if self._idle_pools else self._create_pool()
        heartbeat_path = Path(tempfile.mkdtemp(dir=self._heartbeat_directory.name), "heartbeats")
        heartbeat_path.touch()
        future = pool.submit(execute_job, job, self._registrations, partial(_append_byte, heartbeat_path))
        self._running_jobs[future] = pool, heartbeat_path
        return future

    def _create_pool(self) -> loky.ProcessPoolExecutor:
        return loky.ProcessPoolExecutor(
            1, initializer=_initialize_worker, initargs=(self._liveness_reader,), env=self._environment_variables
        )

    def wait_for_results(self, timeout: float) -> dict[Any, dict[str, Any]]:
        results = {}
        for future in wait(self._running_jobs, timeout, FIRST_COMPLETED).done:
            if (error := future.exception()) is None:
                results[future] = future.result()
                self._idle_pools.append(self._running_jobs.pop(future)[0])
            else:
                results[future] = {
                    "error": f"The worker process failed. {type(error).__name__}: {' '.join(str(error).split())}"
                }
                self.cancel_job(future)
        return results

    def get_heartbeat_count(self, job_handle: Future) -> int:
        return self._running_jobs[job_handle][1].stat().st_size

    def cancel_job(self, job_handle: Future) -> None:
        self._running_jobs.pop(job_handle)[0].shutdown(kill_workers=True)

    def close(self) -> None:
        for job_handle in list(self._running_jobs):
            self.cancel_job(job_handle)
        for pool in self._idle_pools:
            pool.shutdown()
        self._liveness_reader.close()
        self._liveness_writer.close()
        self._heartbeat_directory.cleanup()


def _append_byte(path: Path) -> None:
    with path.open("ab") as file:
        file.write(b".")


def _initialize_worker(liveness_reader: connection.Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the driver terminates the workers
    multiprocessing.set_start_method("spawn", force=True)  # SubprocVecEnv's processes cannot use loky's start method

    def exit_when_orphaned() -> None:
        connection.wait([liveness_reader])
        os._exit(1)

    threading.Thread(target=exit_when_orphaned, daemon=True).start()
