"""Run inside tools/slurm-lab, in a copy of examples/slurm. Prints the id of the job array."""

import subprocess
from pathlib import Path

from tests.cluster.harness import until
from tests.support import records


def slurm(*command):
    return subprocess.check_output(command, text=True).strip()


def held():
    return len(list(Path().glob("held.*")))


def released():
    return [r for r in records("journal.jsonl", "transition") if r["to"] == "waiting"]


job = slurm("sbatch", "--parsable", "job.sh")
until(lambda: held() == 3, "three jobs in mid-trial")
slurm("scancel", f"{job}_1")
slurm("scontrol", "requeue", f"{job}_2")
until(lambda: len(released()) == 2, "two released trials")
until(lambda: slurm("squeue", "-h", "-j", f"{job}_2", "-o", "%t") == "PD", "the requeue")
slurm("scontrol", "update", f"JobId={job}_2", "StartTime=now")  # Or it would wait two minutes.
until(lambda: held() == 4, "the requeued job in mid-trial")
Path("go").touch()
until(lambda: not slurm("squeue", "-h"), "an empty queue")
print(job)
