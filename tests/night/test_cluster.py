import subprocess
import sys

import pytest
from loopback import obedient
from workspace import cases

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(project):
    """A scheduler here, and two workers in processes of their own."""
    from distributed import Client, LocalCluster

    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as scheduler:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address]
        options = ["--no-nanny", "--no-dashboard", "--nthreads", "2", "--host", "127.0.0.1"]
        workers = [subprocess.Popen([*command, *options], stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            with Client(scheduler, set_as_default=False) as client:
                client.wait_for_workers(2, timeout=120)
            yield scheduler.scheduler_address, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_a_killed_worker_loses_no_case_and_hides_no_call(project, models, cluster):
    address, workers = cluster
    project.write(cases(40, 0))

    def agent(system, prompt):
        if models.calls == 24:
            workers[0].kill()
        return obedient(system, prompt)

    models.agent, models.latency = agent, 0.3
    done = project.cli("eval", "--json", "--dask", address)
    assert done.code == 0, done.err
    result = done.json
    assert (result["score"], result["errors"], workers[0].poll()) == (25, 0, -9)
    assert result["calls"] >= models.calls >= 40 and result["cost_usd"] >= models.sonnet_bill - 1e-9

    spent = models.sonnet_bill
    assert project.cli("eval", "--dask", address, "--no-cache", "--budget", 0.05).code == 3
    assert 0 < models.sonnet_bill - spent <= 0.05
