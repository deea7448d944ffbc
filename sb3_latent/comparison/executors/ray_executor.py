"""Execution of jobs on a Ray cluster, whose nodes need sb3_latent and the environment's packages."""

import platform
import uuid
from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

import torch as th

try:
    import ray
except ImportError:
    raise ImportError(
        "ray_address requires the ray extra. Run pip install '.[ray]' in the sb3_latent repository."
    ) from None

from sb3_latent.comparison.executors.base_executor import BaseExecutor
from sb3_latent.comparison.executors.worker_process import EnvRegistrations, Job, execute_job


def _create_heartbeat_actor(actor_name: str) -> Any:
    # A local class is pickled by value, so the actor's process does not import torch.
    class HeartbeatActor:
        def __init__(self) -> None:
            self.counts: Counter[int] = Counter()

        def record_heartbeat(self, job_id: int) -> None:
            self.counts[job_id] += 1

        def pop_counts(self) -> Counter[int]:
            counts, self.counts = self.counts, Counter()
            return counts

    actor_class: Any = ray.remote(num_cpus=0)(HeartbeatActor)
    return actor_class.options(name=actor_name, get_if_exists=True).remote()


def _send_heartbeat(actor_name: str, job_id: int) -> None:
    with suppress(ValueError):  # no actor has this name while the driver replaces a lost one
        ray.get_actor(actor_name).record_heartbeat.remote(job_id)


def _execute_job_on_node(device: str, *job_arguments: Any) -> dict[str, Any]:
    if device.startswith("cuda") and not th.cuda.is_available():  # SB3 would fall back to the CPU
        return {
            "error": f"device={device!r}, but CUDA is not available on the Ray node {platform.node()}. Install a CUDA "
            "build of torch there, or use device='cpu'."
        }
    return execute_job(*job_arguments)


class RayExecutor(BaseExecutor):
    """:param device: Each job reserves one GPU, except with ``"cpu"`` and ``"auto"``, which hide the GPUs from it."""

    max_concurrent_jobs = float("inf")

    def __init__(self, address: str, registrations: EnvRegistrations, device: str) -> None:
        self._owns_connection = not ray.is_initialized()
        if self._owns_connection:
            ray.init(address, log_to_driver=False)
        use_gpu = device not in ("cpu", "auto")
        if use_gpu and not ray.cluster_resources().get("GPU"):
            self._disconnect()
            raise ValueError(
                f"device={device!r} requires a GPU, and the Ray cluster at {address} has none. Start a node with a "
                "GPU, or use device='cpu'."
            )
        runtime_env = {} if use_gpu else {"env_vars": {"CUDA_VISIBLE_DEVICES": ""}}
        task_options: dict[str, Any] = dict(num_cpus=1, num_gpus=int(use_gpu), runtime_env=runtime_env)
        self._remote_execute_job: Any = ray.remote(**task_options)(_execute_job_on_node)
        self._device, self._registrations = device, ray.put(registrations)
        self._actor_name = f"sb3_latent-heartbeats-{uuid.uuid4().hex}"
        self._heartbeat_actor, self._job_id_counter = _create_heartbeat_actor(self._actor_name), count()
        self._job_ids: dict[Any, int] = {}
        self._heartbeat_counts: Counter[int] = Counter()

    def submit_job(self, job: Job) -> Any:
        job_id = next(self._job_id_counter)
        send_heartbeat = partial(_send_heartbeat, self._actor_name, job_id)
        job_handle = self._remote_execute_job.remote(self._device, job, self._registrations, send_heartbeat)
        self._job_ids[job_handle] = job_id
        return job_handle

    def wait_for_results(self, timeout: float) -> dict[Any, dict[str, Any]]:
        results = {}
        for job_handle in ray.wait(list(self._job_ids), timeout=timeout)[0]:
            del self._job_ids[job_handle]
            try:
                results[job_handle] = ray.get(job_handle)
            except ray.exceptions.RayError as error:
                results[job_handle] = {"error": f"The Ray task failed. {error}"}
        try:
            self._heartbeat_counts.update(ray.get(self._heartbeat_actor.pop_counts.remote()))
        except ray.exceptions.RayActorError:
            self._replace_heartbeat_actor()
        return results

    def _replace_heartbeat_actor(self) -> None:
        """Start a new actor, and restart the timeout of each started job, whose heartbeats may have been lost."""
        self._heartbeat_actor = _create_heartbeat_actor(self._actor_name)
        ray.wait([self._heartbeat_actor.__ray_ready__.remote()])
        self._heartbeat_counts.update(list(self._heartbeat_counts))

    def get_heartbeat_count(self, job_handle: Any) -> int:
        return self._heartbeat_counts[self._job_ids[job_handle]]

    def cancel_job(self, job_handle: Any) -> None:
        del self._job_ids[job_handle]
        ray.cancel(job_handle, force=True)

    def close(self) -> None:
        for job_handle in list(self._job_ids):
            self.cancel_job(job_handle)
        ray.kill(self._heartbeat_actor)
        self._disconnect()

    def _disconnect(self) -> None:
        if self._owns_connection:
            ray.shutdown()
