"""Studies on a Ray cluster that runs on this machine's loopback interface."""

import json
import os
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest
from helpers import BOX, TOY_STUDY, get_run_results

from sb3_latent import Encoder, compare, pretrain_encoder
from sb3_latent.comparison.executors.worker_process import EnvRegistrations

NODE_OPTIONS = dict(num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=False, object_store_memory=10**8)


@pytest.fixture(scope="module")
def ray(tmp_path_factory):
    """The `ray` module, imported after the variables that it reads on import are set."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        home_directory = tmp_path_factory.mktemp("ray")
        monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # keeps every Ray process on loopback
        monkeypatch.setenv("RAY_worker_niceness", "0")  # else any other busy process starves the workers
        # With reporting off, Ray still posts that fact, and asks cloud metadata services unless it finds this file.
        monkeypatch.setenv("RAY_USAGE_STATS_REPORT_URL", "nowhere:")
        monkeypatch.setenv("HOME", str(home_directory))
        (home_directory / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "99")  # an index that no machine has
        import ray.cluster_utils

        assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER
        yield ray


@pytest.fixture(scope="module")
def cluster(ray):
    """A head node without a GPU. Its processes start in another directory, and cannot resolve a test's paths."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(Path.home())
        cluster = ray.cluster_utils.Cluster(initialize_head=True, head_node_args=dict(NODE_OPTIONS, num_gpus=0))
    yield cluster
    cluster.shutdown()


def test_ray_results_match_local_results(ray, cluster):
    pretrain_encoder(BOX, max_steps=1).save("encoder.pt")
    extractor = "dict(features_extractor_kwargs=dict(encoder='encoder.pt'))"
    entry = {"policy": "sb3_latent.policies.LatentActorCriticPolicy", "policy_kwargs": extractor}
    Path("custom.yml").write_text(json.dumps({"default": entry}))
    options = dict(TOY_STUDY, arms=["baseline", "custom.yml"], seeds=2)
    remote = compare(**options, ray_address=cluster.address, out="remote")
    assert not ray.is_initialized()
    assert remote["arms"]["custom.yml"]["settings"]["encoder"]["latent_dim"] == Encoder.load("encoder.pt").latent_dim
    assert get_run_results(remote) == get_run_results(compare(**options, workers=1))


def test_cpu_job_sees_no_gpu_and_reports_progress_after_the_heartbeat_actor_is_killed(ray, cluster, tmp_path):
    from sb3_latent.comparison.executors.ray_executor import RayExecutor

    @dataclass(frozen=True)
    class WaitingJob:  # a local class is pickled by value
        stop_path: Path
        name = "waiting"

        def __call__(self, temporary_directory, report_progress):
            while not self.stop_path.exists():
                report_progress()
                time.sleep(0.05)
            return {"gpus": os.environ["CUDA_VISIBLE_DEVICES"]}

    def wait_for_heartbeats(heartbeat_count):
        expected_count = executor.get_heartbeat_count(job_handle) + heartbeat_count
        for _ in range(1200):
            assert not executor.wait_for_results(0.1)
            if executor.get_heartbeat_count(job_handle) >= expected_count:
                return
        pytest.fail(f"The job did not reach {expected_count} heartbeats")

    with closing(RayExecutor(cluster.address, EnvRegistrations((), (), ""), "cpu")) as executor:
        job_handle = executor.submit_job(WaitingJob(tmp_path / "stop"))
        wait_for_heartbeats(1)
        (actor_name,) = ray.util.list_named_actors()
        ray.kill(ray.get_actor(actor_name))
        wait_for_heartbeats(6)
        Path("stop").touch()
        assert executor.wait_for_results(120) == {job_handle: {"gpus": ""}}


def test_cuda_is_checked_on_the_cluster_and_not_on_the_driver(ray, cluster, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    options = dict(TOY_STUDY, arms=["baseline"], seeds=1, device="cuda", ray_address=cluster.address)
    with pytest.raises(ValueError, match=r"has none\. Start a node with a GPU"):
        compare(**options)
    assert not ray.is_initialized()

    gpu_node = cluster.add_node(**NODE_OPTIONS, num_gpus=1)  # a logical resource, with no device behind it
    try:
        with pytest.raises(RuntimeError, match="CUDA is not available on the Ray node"):
            compare(**options)
    finally:
        cluster.remove_node(gpu_node)
