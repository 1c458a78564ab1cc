"""Sweeps run on a real Slurm: a private node on loopback, without accounting."""

import getpass
import json
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack

import pytest

# Its import closes all log handlers, and absl's then closes any stream but the current
# sys.stderr.
import submitit  # noqa: F401
from support import find_programs, wait_until

import iclab
from iclab import load_sweep
from iclab._support import memory
from iclab._sweeps import slurm_follow as cluster
from iclab._sweeps import slurm_submit
from iclab._sweeps.slurm import asks_for_gpus, sbatch_options

CONFIGURATION = """
ClusterName=iclab
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/none
CredType=cred/none
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,max_array_tasks=2
SlurmdParameters=config_overrides
ReturnToService=2
MaxArraySize=10
NodeName=DEFAULT CPUs=2 RealMemory=9000 Features=fast
NodeName=node NodeHostname={host} NodeAddr=127.0.0.1
PartitionName=main Nodes=node Default=YES
PartitionName=held Nodes=node State=DOWN
"""
GRID = (
    "sweep --json --dim 4 --repeats 3 --method finite-size,simulate --vary kappa=1,2,3"
)


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


class Clock:
    """This stands for the module `time`. It acts at each pause, and can jump ahead."""

    def __init__(self, act=lambda: None, ahead=0):
        self.act, self.ahead = act, ahead

    def sleep(self, seconds):
        self.act()
        time.sleep(0.1)

    def time(self):
        return time.time() + self.ahead


def held_jobs():
    return set(ask("squeue", "--noheader", "--partition=held", "--format=%F").split())


def wait_for_the_queue():
    wait_until(lambda: not ask("squeue", "--noheader"))


@pytest.fixture(autouse=True)
def empty_queue():
    yield
    ask("scancel", "--me")
    wait_for_the_queue()


def free_ports():
    with (
        socket.create_server(("127.0.0.1", 0)) as first,
        socket.create_server(("127.0.0.1", 0)) as second,
    ):
        return first.getsockname()[1], second.getsockname()[1]


@pytest.fixture(scope="module", autouse=True)
def slurm(tmp_path_factory):
    controller, node, _ = find_programs("slurmctld", "slurmd", "sbatch")
    folder, host = (
        tmp_path_factory.mktemp("slurm"),
        socket.gethostname().partition(".")[0],
    )
    text = CONFIGURATION.format(
        host=host, ports=free_ports(), user=getpass.getuser(), folder=folder
    )
    (folder / "slurm.conf").write_text(text)
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        daemons = []
        for command in ([controller, "-D"], [node, "-D", "-N", "node"]):
            daemons.append(stack.enter_context(subprocess.Popen(command)))
            stack.callback(daemons[-1].terminate)
        wait_until(
            lambda: (
                "idle" in ask("sinfo")
                or any(daemon.poll() is not None for daemon in daemons)
            )
        )
        assert all(daemon.poll() is None for daemon in daemons)
        yield
        ask("scancel", "--me")


def test_serial_local_and_slurm_runs_give_the_same_table(cli, tmp_path):
    folder = tmp_path / "a $folder; with `marks`"
    rows = cli(
        f"{GRID} --slurm --partition main --time 0:05:00 --memory 1G --out", folder
    ).json
    assert rows == cli(GRID).json == cli(f"{GRID} --workers 2").json
    assert (
        len(list(folder.glob("slurm/*/*.out"))) == 2
    )  # four jobs, packed into the site's limit


def test_a_sweep_can_be_left_and_collected(cli, tmp_path):
    line = f"{GRID} --slurm --partition held --max-jobs 1 --no-wait --out"
    for _ in range(2):
        assert {row["status"] for row in cli(line, tmp_path).json} == {"pending"}
    (job,) = ask("squeue", "--noheader", "--partition=held", "--format=%A").split()
    ask("scontrol", "update", f"JobId={job}", "Partition=main")
    wait_until(lambda: not ask("squeue", "--noheader", f"--jobs={job}"))
    assert cli(line, tmp_path).json == cli(GRID).json
    assert len(load_sweep(tmp_path)) == 6


def test_cells_of_a_cancelled_job_fail_with_the_reason(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(
        cluster, "time", Clock(lambda: ask("scancel", "--partition=held"))
    )
    outcome = cli(f"{GRID} --slurm --partition held --out", tmp_path)
    assert outcome.status == 1
    assert "its Slurm job ended first" in outcome.err


@pytest.mark.parametrize("flags", ["--partition absent", "--memory 900G", "--gpus 1"])
def test_a_rejected_submission_is_an_error(cli, tmp_path, flags):
    assert cli(f"{GRID} --slurm {flags} --out", tmp_path).refused("Slurm rejected")


def test_failed_jobs_are_reported_with_their_log_and_submitted_again_only_on_request(
    cli, tmp_path
):
    line = f"{GRID} --slurm --max-jobs 1 --no-wait --out"
    cli(line, tmp_path, "--setup", "echo no such module; exit 3")
    wait_for_the_queue()
    for _ in range(2):
        outcome = cli(line, tmp_path)
        (log,) = tmp_path.glob("slurm/*/*.out")
        assert outcome.status == 1
        assert (
            f"(FAILED), and its log {log} ends with 'no such module'; --retry-failed"
            in outcome.err
        )
    assert len(list(tmp_path.glob("slurm/*"))) == 1
    assert cli(line, tmp_path, "--retry-failed", "--partition", "held").status == 0
    assert {row["status"] for row in cli(line, tmp_path, "--retry-failed").json} == {
        "pending"
    }
    assert len(held_jobs()) == 1


def test_one_cancelled_task_of_an_array_fails_only_its_cells(cli, tmp_path):
    line = f"{GRID} --slurm --partition held --no-wait --out"
    cli(line, tmp_path)
    (job,) = held_jobs()
    ask("scancel", f"{job}_1")
    outcome = cli(line, tmp_path)
    assert outcome.status == 1
    statuses = [row["status"] for row in json.loads(outcome.out)]
    assert (statuses.count("failed"), statuses.count("pending"), held_jobs()) == (
        2,
        4,
        {job},
    )
    ask("scancel", job)
    assert {row["status"] for row in json.loads(cli(line, tmp_path).out)} == {"failed"}
    assert not held_jobs()


def test_flags_beat_the_shells_variables_and_live_jobs_stay_visible(
    cli, monkeypatch, tmp_path
):
    variables = {
        "SBATCH_PARTITION": "main",
        "SBATCH_TIMELIMIT": "7",
        "SBATCH_MEM_PER_CPU": "5M",
        "SBATCH_CONSTRAINT": "absent",
        "SBATCH_JOB_NAME": "mine",
        "SBATCH_ARRAY_INX": "0",
        "SBATCH_OUTPUT": str(tmp_path / "elsewhere"),
        "SBATCH_WAIT": "1",
        "SBATCH_NO_REQUEUE": "1",
        "SQUEUE_PARTITION": "main",
        "SQUEUE_STATES": "RUNNING",
        "SQUEUE_FORMAT2": "jobid",
        "SLURM_CLUSTERS": "other",
    }
    line = f"{GRID} --slurm --partition held --time 9 --memory 300M --no-wait"
    line += " --sbatch constraint=fast --out"
    with monkeypatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        for _ in range(2):
            rows = cli(line, tmp_path, "--sbatch", "comment=it's a #1 run").json
            assert {row["status"] for row in rows} == {"pending"}
    (job,) = held_jobs()
    shown = ask("scontrol", "show", "job", job)
    for wanted in (
        "TimeLimit=00:09:00",
        "MinMemoryNode=300M",
        "Features=fast",
        "ArrayTaskId=0-1",
        "Requeue=0",
    ):
        assert wanted in shown
    assert "Comment=it's a #1 run" in shown
    assert "elsewhere" not in shown
    assert "wckey" not in next(tmp_path.glob("slurm/*/*.sh")).read_text()


def test_a_finished_cell_that_cannot_be_seen_yet_is_awaited(cli, monkeypatch, tmp_path):
    line = "sweep --json --slurm --out"
    cli(line, tmp_path, "--no-wait")
    wait_for_the_queue()
    (cell,) = tmp_path.glob("cells/*.json")
    hidden = shutil.move(cell, tmp_path)
    assert cli(line, tmp_path, "--no-wait").json[0]["status"] == "pending"
    monkeypatch.setattr(
        cluster, "time", Clock(lambda: shutil.copy(hidden, cell), ahead=55)
    )
    assert cli(line, tmp_path).json == cli("sweep --json").json
    assert len(list(tmp_path.glob("slurm/*"))) == 1
    cell.unlink()
    monkeypatch.setattr(cluster, "time", Clock(ahead=cluster.NFS_SECONDS))
    assert "ended first (COMPLETED)" in cli(line, tmp_path, "--no-wait").err


def test_a_cell_for_a_large_node_is_submitted_from_a_small_one(
    cli, monkeypatch, tmp_path
):
    line = "sweep --json --dim 400 --method simulate"
    monkeypatch.setattr(memory, "_limited_cgroups", lambda: [(tmp_path, 1)])
    assert cli(line).refused("GB of memory")
    line += " --slurm --partition held --no-wait --out"
    assert cli(line, tmp_path, "--memory", "200M").refused("raise --memory")
    assert cli(line, tmp_path, "--memory", "8G").json[0]["status"] == "pending"


def test_users_own_code_and_kept_models_on_the_nodes(tmp_path):
    experiment = iclab.Experiment(
        dim=3, test_task=iclab.tasks.SingleIndex(lambda u: u**2)
    )
    job = {
        "methods": [lambda x, y, x_query: y[:, 0], "simulate"],
        "test_prompts": 20,
        "repeats": 2,
    }
    table = iclab.sweep(
        experiment,
        **job,
        out=tmp_path,
        keep_models=True,
        executor=iclab.Slurm(max_jobs=1),
    )
    assert table.drop(columns="model_folder").equals(iclab.sweep(experiment, **job))
    assert list(table["status"]) == ["done"] * 2
    assert table["model_folder"][1] == str(*tmp_path.glob("models/*"))


def test_a_job_that_was_given_a_gpu_does_not_fall_back_on_the_cpu(
    cli, tmp_path, monkeypatch
):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")  # as on a login node
    # This node would reject a job that really asks for one.
    asked = asks_for_gpus(sbatch_options(iclab.Slurm(gpus=1)))
    monkeypatch.setattr(slurm_submit, "asks_for_gpus", lambda options: asked)
    outcome = cli(
        "sweep --dim 2 --method linear --steps 2 --seeds 1 --slurm --out", tmp_path
    )
    assert outcome.status == 1
    assert "JAX cannot start on its device" in outcome.err


def test_a_method_without_a_version_is_computed_by_each_sweep_that_waits(tmp_path):
    class Reader(iclab.methods.Method):
        def run(self, experiment):
            return {"icl_error": float((tmp_path / "gain").read_text())}

    job = {"methods": Reader(), "out": tmp_path / "out"}
    for gain in (1, 5):
        (tmp_path / "gain").write_text(str(gain))
        table = iclab.sweep(iclab.Experiment(), **job, executor=iclab.Slurm())
        assert list(table["icl_error"]) == [gain]
    with pytest.raises(iclab.InputError, match="`version`"):
        iclab.sweep(iclab.Experiment(), **job, executor=iclab.Slurm(wait=False))


def test_a_predictor_that_has_changed_does_not_wait_for_its_old_job(tmp_path):
    def predict(x, y, x_query):
        return float((tmp_path / "gain").read_text()) * y[:, 0]

    slurm, jobs = iclab.Slurm(partition="held", wait=False), []
    for gain in (1, 1, 2):
        (tmp_path / "gain").write_text(str(gain))
        iclab.sweep(iclab.Experiment(dim=2), {}, predict, out=tmp_path, executor=slurm)
        jobs.append(len(held_jobs()))
    assert jobs == [1, 1, 2]
