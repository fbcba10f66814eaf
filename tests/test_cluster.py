import os
import signal
import threading
import time

import pytest
from distributed import Client, LocalCluster
from studies import run, scan_study, write_study

from thc_nb import InputError, sweep
from thc_nb.cross_validation import FitName
from thc_nb.runs import workers
from thc_nb.runs.workers import Job, run_job


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def test_a_cluster_gives_the_local_results_even_if_a_worker_is_killed(client, tmp_path, phantoms):
    path = scan_study(
        tmp_path, phantoms, training={"epochs": 20, "patience": 0, "alphas": [0.5, 1.5, 2.3, 3.9]}
    )
    local = (sweep(path, out=tmp_path / "local").folder / "predictions.csv").read_bytes()
    victim, stored_at_kill = next(iter(client.run(os.getpid).values())), []

    def kill_midway():
        deadline = time.monotonic() + 120
        while (
            len(stored := list(tmp_path.glob("killed/store/*/network*"))) < 3 and time.monotonic() < deadline
        ):
            time.sleep(0.01)
        os.kill(victim, signal.SIGKILL)
        stored_at_kill.append(len(stored))

    done = run(
        "thc-nb", "sweep", path, "--scheduler", client.scheduler.address, "--out", tmp_path / "cluster"
    )
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "cluster" / "predictions.csv").read_bytes() == local
    (killer := threading.Thread(target=kill_midway)).start()
    sweep(path, out=tmp_path / "killed", scheduler=client)
    killer.join()
    assert 3 <= stored_at_kill[0] < 10
    assert (tmp_path / "killed" / "predictions.csv").read_bytes() == local


def test_workers_that_cannot_see_the_folder_are_named_before_any_fit(client, tmp_path, monkeypatch):
    real = workers.NamedTemporaryFile

    def unseen(**options):
        file = real(**options)
        file.name += "-on-another-disk"
        return file

    monkeypatch.setattr(workers, "NamedTemporaryFile", unseen)
    with pytest.raises(InputError, match=r"worker at tcp://127\.0\.0\.1.*cannot read and write"):
        sweep(write_study(tmp_path), scheduler=client)
    assert not list(tmp_path.rglob("*.safetensors"))
    with pytest.raises(InputError, match="cannot read and write"):  # one that joins later
        run_job(Job(tmp_path / "absent", "key", FitName("majority", 1, 1), print))


def test_one_worker_gives_the_results_of_two(tmp_path):
    path = write_study(tmp_path)
    assert sweep(path, workers=1, out=tmp_path / "one").predictions.equals(sweep(path, workers=2).predictions)
