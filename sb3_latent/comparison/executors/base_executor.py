"""Job scheduling and timeouts, shared by all executors."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from sb3_latent.comparison.executors.worker_process import Job

JobT = TypeVar("JobT", bound=Job)

_STALL_WARNING_SECONDS = 15


class BaseExecutor(ABC):
    """Runs jobs in worker processes. Results are return values, so workers need no shared file system."""

    max_concurrent_jobs: float

    @abstractmethod
    def submit_job(self, job: Job) -> Any:
        """Start ``job`` and return its handle."""

    @abstractmethod
    def wait_for_results(self, timeout: float) -> dict[Any, dict[str, Any]]:
        """Wait at most ``timeout`` seconds, and return the results of the finished jobs by handle."""

    @abstractmethod
    def get_heartbeat_count(self, job_handle: Any) -> int:
        """Return how often the job has reported progress, which is 0 until it starts."""

    @abstractmethod
    def cancel_job(self, job_handle: Any) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def run_jobs(
        self, jobs: Sequence[JobT], timeout: float | None, show_status: Callable[[str], Any]
    ) -> Iterator[tuple[JobT, dict[str, Any]]]:
        """
        Yield each job with its result, in order of completion.

        :param timeout: Number of seconds without progress after which a job is canceled.
        :param show_status: Called with a description of the stalled jobs whenever it changes.
        """
        pending_jobs = deque(jobs)
        running_jobs: dict[Any, JobT] = {}
        last_heartbeats: dict[Any, tuple[int, float]] = {}  # job handle: (heartbeat count, time)
        warning_seconds, status = min(_STALL_WARNING_SECONDS, (timeout or float("inf")) / 2), ""
        while pending_jobs or running_jobs:
            while pending_jobs and len(running_jobs) < self.max_concurrent_jobs:
                job = pending_jobs.popleft()
                running_jobs[self.submit_job(job)] = job
            for job_handle, result in self.wait_for_results(0.5).items():
                yield running_jobs.pop(job_handle), result
            now, stall_warnings = time.monotonic(), []
            for job_handle, job in list(running_jobs.items()):
                heartbeat_count = self.get_heartbeat_count(job_handle)
                if heartbeat_count == 0 or heartbeat_count != last_heartbeats.get(job_handle, (0,))[0]:
                    last_heartbeats[job_handle] = heartbeat_count, now
                if (stalled_seconds := now - last_heartbeats[job_handle][1]) > warning_seconds:
                    stall_warnings.append(f"{job.name}: no progress for {stalled_seconds:.0f} s")
                if timeout is not None and stalled_seconds > timeout:
                    self.cancel_job(job_handle)
                    yield running_jobs.pop(job_handle), {"error": f"Timed out: no progress for {timeout:g} seconds."}
            if status != (status := "; ".join(stall_warnings)):
                show_status(status)
