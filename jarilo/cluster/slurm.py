"""Which of Slurm's variables speak of this process.

They are inherited: by what is typed into the shell of `srun --pty`, by a batch job that is
submitted from there, and by a further srun, whose tasks keep SLURM_PTY_PORT. And `srun --pty
COMMAND` runs in every task. So only a process's ancestors show whether it has siblings.
"""

from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

RANK, SIZE = "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"
_SHELLS = {"bash", "csh", "dash", "fish", "ksh", "sh", "tcsh", "zsh"}


def without_inherited(variables: Mapping[str, str]) -> dict[str, str]:
    """srun is left with RANK and SIZE alone, and not even those if no other task runs this."""
    rank, size = variables.get(RANK), variables.get(SIZE)
    dropped = set()
    is_hydras = "MPI_LOCALNRANKS" in variables
    if not is_hydras and (variables.get("PMI_RANK"), variables.get("PMI_SIZE")) == (rank, size):
        dropped |= {"PMI_RANK", "PMI_SIZE"}
    if variables.get("PMIX_NAMESPACE", "").startswith("slurm."):
        dropped.add("PMIX_RANK")
    if size is not None:
        dropped.add("PALS_RANKID")  # On a Cray, srun sets it.
    if size is None or (rank == "0" and _is_alone(variables)):
        dropped.add(RANK)
    return {name: value for name, value in variables.items() if name not in dropped}


def _is_alone(variables: Mapping[str, str]) -> bool:
    has_terminal = "SLURM_PTY_PORT" in variables
    commands = _commands_up_to(variables.get("SLURM_TASK_PID", ""))
    if commands is None:  # tmux and the like leave their parents.
        return has_terminal
    is_batch = any(word.endswith("/slurm_script") for words in commands[-1:] for word in words)
    return is_batch or (has_terminal and any(map(_is_interactive_shell, commands)))


def _commands_up_to(task: str) -> list[list[str]] | None:
    """The command lines from our parent's to the task's, or None if we do not descend from it."""
    import psutil

    process, commands = psutil.Process(), list[list[str]]()
    try:
        while str(process.pid) != task:
            process = psutil.Process(process.ppid())
            commands.append(process.cmdline() or [""])
            if not process.pid:
                return None
    except psutil.Error:
        return None
    with suppress(psutil.Error):  # Other users' processes may be hidden.
        if commands and "slurmstepd" not in "".join(psutil.Process(process.ppid()).cmdline()[:1]):
            return None
    return commands


def _is_interactive_shell(words: list[str]) -> bool:
    """It has neither a script nor a command to run."""
    operands = [
        word
        for before, word in pairwise(words)
        if not word.startswith("-") and before not in ("--rcfile", "--init-file")
    ]
    return Path(words[0]).name.lstrip("-") in _SHELLS and not operands
