"""What the variables of each launcher, and of one within another, say about a process."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from jarilo.cluster import refusals
from jarilo.cluster.launcher import launched_as
from jarilo.cluster.placement import placement

ALONE = (0, 1)
SRUN = "SLURM_PROCID={} SLURM_STEP_NUM_TASKS={} "
PTY = SRUN.format(0, 4) + "SLURM_NTASKS=4 SLURM_STEP_ID=0 SLURM_PTY_PORT=39915 "
HYDRA = "MPI_LOCALNRANKS=2 PMI_FD=9 PMI_RANK={} PMI_SIZE={} "
OPEN_MPI = "PMIX_RANK={0} OMPI_COMM_WORLD_RANK={0} OMPI_COMM_WORLD_SIZE={1} "
TORCHRUN = "TORCHELASTIC_RUN_ID=none RANK={} WORLD_SIZE={} "
PLACES = {
    "none": ("", ALONE),
    "hydra": (HYDRA.format(2, 3), (2, 3)),
    "hydra -pmi-port": ("MPI_LOCALNRANKS=1 PMI_PORT=alpha:40837 PMI_ID=0", (0, None)),
    "mpirun": (OPEN_MPI.format(1, 2), (1, 2)),
    "mpirun -n 1": (OPEN_MPI.format(0, 1), ALONE),
    "prterun": ("PMIX_RANK=0 PMIX_NAMESPACE=prterun-alpha-17044@1", (0, None)),
    "mpirun_rsh": ("MV2_COMM_WORLD_RANK=1 MV2_COMM_WORLD_SIZE=4", (1, 4)),
    "PALS": ("PALS_RANKID=5 PALS_LOCAL_SIZE=4 PMIX_RANK=5", (5, None)),
    "PALS with PMI": ("PALS_RANKID=5 PMI_RANK=5 PMI_SIZE=8", (5, 8)),
    "aprun": ("ALPS_APP_PE=3", (3, None)),
    "jsrun": ("PMIX_RANK=2 JSM_NAMESPACE_RANK=2 JSM_NAMESPACE_SIZE=6", (2, 6)),
    "flux run": ("FLUX_TASK_RANK=1 FLUX_JOB_SIZE=4", (1, 4)),
    "flux run -n 1 in srun": (SRUN.format(1, 2) + "FLUX_TASK_RANK=0 FLUX_JOB_SIZE=1", ALONE),
    "qsub": ("PBS_VNODENUM=0 PBS_NP=8", ALONE),
    "pbsdsh": ("PBS_VNODENUM=1", (1, None)),
    "torchrun": (TORCHRUN.format(0, 2), (0, 2)),
    "torchrun in srun -n 1": (SRUN.format(0, 1) + TORCHRUN.format(3, 4), (3, 4)),
    "torchrun in mpiexec": (HYDRA.format(1, 2) + TORCHRUN.format(5, 8), (5, 8)),
    "deepspeed": ("RANK=1 LOCAL_RANK=1 WORLD_SIZE=2", (1, 2)),
    "a rank of another kind": ("RANK=1", ALONE),
    "srun": (SRUN.format(5, 8), (5, 8)),
    "srun -n 1 --mpi=pmix": (
        SRUN.format(0, 1) + "PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.2.0",
        ALONE,
    ),
    "srun -n 1 on a Cray": (SRUN.format(0, 1) + "PALS_RANKID=0", ALONE),
    "sbatch": ("SLURM_PROCID=0 SLURM_NTASKS=8", ALONE),
    "salloc": ("SLURM_JOB_ID=9 SLURM_NTASKS=8", ALONE),
    "srun --pty bash": (PTY, ALONE),
    "srun --pty --mpi=pmi2 bash": (PTY + "PMI_FD=11 PMI_RANK=0 PMI_SIZE=4", ALONE),
    "another task of srun --pty": (PTY + "SLURM_PROCID=1", (1, 4)),
    "hydra in srun --pty bash": (PTY + HYDRA.format(0, 4), (0, 4)),
    "hydra in a batch job": (SRUN.format(1, 2) + HYDRA.format(7, 8), (7, 8)),
    "mpirun -n 1 in a batch job": (SRUN.format(1, 3) + OPEN_MPI.format(0, 1), ALONE),
    "prterun in a batch job": (SRUN.format(0, 1) + "PMIX_RANK=0", (0, None)),
    "hydra in mpirun -n 1": (OPEN_MPI.format(0, 1) + HYDRA.format(0, 2), (0, 2)),
}


@pytest.fixture
def set_variables(monkeypatch):
    def set_all(text):
        for assignment in text.split():
            monkeypatch.setenv(*assignment.split("="))

    return set_all


@pytest.mark.parametrize(("variables", "expected"), PLACES.values(), ids=PLACES)
def test_launchers_are_recognized(set_variables, variables, expected):
    set_variables(variables)
    assert launched_as() == expected


@pytest.mark.parametrize(
    ("ancestors", "expected"),
    [
        ([], (0, 4)),
        (["/usr/bin/bash"], ALONE),
        (["-zsh"], ALONE),
        (["bash --rcfile mine -i", "bash job.sh"], ALONE),
        (["singularity shell x.sif", "/bin/bash --norc"], ALONE),
        (["/bin/sh /var/spool/slurmd/job00008/slurm_script"], ALONE),
        (["bash job.sh"], (0, 4)),
        (["bash -lc ./job.sh", "uv run jarilo"], (0, 4)),
    ],
    ids=str,
)
def test_the_ancestors_tell_if_other_tasks_run_the_same(
    set_variables, monkeypatch, ancestors, expected
):
    """srun --pty may run any command, and what it runs may call srun or sbatch again."""
    commands = ["slurmstepd: [8.0]", *ancestors, "jarilo train"]
    processes = range(os.getpid() - len(commands) + 1, os.getpid() + 1)

    def process(pid=processes[-1]):
        words = commands[processes.index(pid)].split()
        return SimpleNamespace(pid=pid, ppid=lambda: pid - 1, cmdline=lambda: words)

    monkeypatch.setattr("psutil.Process", process)
    set_variables(f"{PTY} SLURM_TASK_PID={processes[1]}")
    assert launched_as() == expected


@pytest.mark.parametrize(("task", "expected"), [("bash", ALONE), ("bash typed.sh", (0, 4))])
def test_the_ancestors_of_a_real_process(set_variables, tmp_path, task, expected):
    set_variables(PTY)
    ask = "from jarilo.cluster.launcher import launched_as; print(list(launched_as()))"
    typed = f"SLURM_TASK_PID=$$ '{sys.executable}' -c '{ask}'; exit"
    (tmp_path / "typed.sh").write_text(typed)
    step = ["slurmstepd", "-c", f"{task}; exit"]
    printed = subprocess.check_output(step, executable="bash", input=typed, text=True, cwd=tmp_path)
    assert tuple(json.loads(printed)) == expected


def test_under_prterun_only_an_mpi_with_pmix_is_believed_that_it_is_alone(set_variables):
    set_variables(PLACES["prterun"][0])
    refusals.check_size(placement(), refusals.Library("Open MPI", (5, 0, 11), ""), 1)
    with pytest.raises(refusals.LauncherError, match="Use the mpiexec of Intel MPI"):
        refusals.check_size(placement(), refusals.Library("Intel MPI", (2021, 19), ""), 1)
