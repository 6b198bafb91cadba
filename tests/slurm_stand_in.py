"""Stand-ins for Slurm's commands: `python slurm_stand_in.py FOLDER COMMAND ARGUMENTS`.

The queue is a folder with a file for each job, which holds its state. Nothing runs by itself.
"""

import re
import sys
from pathlib import Path


def sbatch(folder, script):
    text, number = Path(script).read_text(), len(list(folder.glob("*.sh"))) + 1
    (folder / f"{number}.sh").write_text(text)
    array = re.search(r"--array=0-(\d+)", text)
    for job in [f"{number}_{task}" for task in range(int(array[1]) + 1)] if array else [number]:
        (folder / f"{job}.state").write_text("PENDING")
    print(f"Submitted batch job {number}")


def squeue(folder, *arguments):
    options = dict(argument.partition("=")[::2] for argument in arguments)
    for job, state in states(folder).items():
        number, _, task = job.partition("_")
        name = re.search(r"--job-name=(\S+)", (folder / f"{number}.sh").read_text())[1]
        if name in options["--name"].split(","):
            fields = {"%j": name, "%K": task or "N/A", "%i": job, "%T": state}
            print("|".join(fields[field] for field in options["--format"].split("|")))


def sacct(folder, *arguments):
    print("JobID|State|NodeList")
    for job, state in states(folder).items():
        print(f"{job}|{state}|node")


def scancel(folder, *jobs):
    for job in jobs:
        (folder / f"{job}.state").write_text("COMPLETING")  # as a job is until it has died


def states(folder):
    return {path.stem: path.read_text() for path in sorted(folder.glob("*.state"))}


if __name__ == "__main__":
    queue, command = Path(sys.argv[1]), sys.argv[2]
    try:
        if (queue / "down").exists():
            sys.exit("Unable to contact slurm controller")
        globals()[command](queue, *sys.argv[3:])
    finally:
        with (queue / "calls").open("a") as calls:
            print(command, file=calls)
