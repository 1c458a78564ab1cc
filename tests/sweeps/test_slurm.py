"""Sweeps on a real Slurm: one private node on loopback, without authentication or accounting."""

import getpass
import socket
import subprocess
from contextlib import ExitStack

import pytest

# Its import closes all log handlers, and absl's then closes any stream but the current sys.stderr.
import submitit  # noqa: F401
from support import find_programs, wait_until

from iclab import load_sweep

pytestmark = pytest.mark.xdist_group("slurm")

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
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
MaxArraySize=2
NodeName=node NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=2000
PartitionName=main Nodes=node Default=YES
PartitionName=held Nodes=node State=DOWN
"""
GRID = "sweep --json --dim 4 --repeats 3 --method theory,simulate --vary kappa=1,2,3"


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


def free_ports():
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


@pytest.fixture(scope="module", autouse=True)
def slurm(tmp_path_factory):
    controller, node, _ = find_programs("slurmctld", "slurmd", "sbatch")
    folder, host = tmp_path_factory.mktemp("slurm"), socket.gethostname().partition(".")[0]
    text = CONFIGURATION.format(host=host, ports=free_ports(), user=getpass.getuser(), folder=folder)
    (folder / "slurm.conf").write_text(text)
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        daemons = []
        for command in ([controller, "-D"], [node, "-D", "-N", "node"]):
            daemons.append(stack.enter_context(subprocess.Popen(command)))
            stack.callback(daemons[-1].terminate)
        wait_until(lambda: "idle" in ask("sinfo") or any(daemon.poll() is not None for daemon in daemons))
        assert all(daemon.poll() is None for daemon in daemons)
        yield
        ask("scancel", "--me")


def test_serial_local_and_slurm_runs_give_the_same_table(cli, tmp_path):
    folder = tmp_path / "a $folder; with `marks`"
    rows = cli(f"{GRID} --slurm --partition main --time 0:05:00 --memory 1G --out", folder).json
    assert rows == cli(GRID).json == cli(f"{GRID} --workers 2").json
    assert len(list(folder.glob("slurm/*/*.out"))) == 2  # four jobs, packed into the site's limit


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
    monkeypatch.setattr("iclab._sweeps.slurm.time.sleep", lambda seconds: ask("scancel", "--partition=held"))
    outcome = cli(f"{GRID} --slurm --partition held --out", tmp_path)
    assert outcome.status == 1
    assert "its Slurm job ended first" in outcome.err


@pytest.mark.parametrize("flags", ["--partition absent", "--memory 900G", "--gpus 1"])
def test_a_rejected_submission_is_an_error(cli, tmp_path, flags):
    assert cli(f"{GRID} --slurm {flags} --out", tmp_path).refused("Slurm rejected")
