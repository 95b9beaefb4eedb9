"""Measure gcvqae and its peers side by side, and print Markdown tables.

    python benchmarks/run.py DATA [JOB...] [--sets A,B]

DATA has a folder per data set, with the publisher's files or a ready train.csv, history.csv and target.csv.
Run nothing else meanwhile.
"""

import argparse
from pathlib import Path

import accuracy
import frontier
import gpu
import interfaces
import serving
import speed
from harness import WORK, Split

# Each job, and the data sets that it runs on.
ALL = "lastfm,ml-1m,amazon-beauty,gowalla"
JOBS = {
    "accuracy": (accuracy.defaults, ALL),
    "peers": (accuracy.peers, "lastfm,ml-1m,amazon-beauty"),
    "searched": (accuracy.searched_peers, ALL),
    "parts": (accuracy.parts, ALL),
    "switches": (accuracy.switches, "lastfm,ml-1m"),
    "known": (accuracy.known_users, "lastfm,ml-1m"),
    "baselines": (accuracy.baselines, "ml-1m"),
    "variety": (accuracy.variety, "ml-1m"),
    "sharing": (accuracy.sharing, ALL),
    "update": (accuracy.update, "gowalla"),
    "fits": (speed.fits, "ml-1m,gowalla"),
    "train": (speed.whole_job, "gowalla"),
    "minutes": (speed.time_limits, "gowalla"),
    "frontier": (frontier.frontier, "gowalla"),
    "epochs": (speed.epochs, "ml-1m,gowalla"),
    "queries": (speed.queries, "ml-1m,gowalla"),
    "everyone": (speed.everyone, "gowalla"),
    "ranks": (speed.ranks, "gowalla"),
    "serving": (serving.throughput, "gowalla"),
    "fairness": (serving.fairness, "gowalla"),
    "swaps": (serving.swaps, "gowalla"),
    "interfaces": (interfaces.interfaces, "lastfm,gowalla"),
    "start-up": (interfaces.start_up, "lastfm"),
    "command": (interfaces.one_command, "gowalla"),
    "gpu": (gpu.gpu, "gowalla"),
}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data", type=Path)
parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
parser.add_argument("--sets", help="Use these data sets for every job.")
parser.add_argument("--models", type=Path, default=WORK, help="A folder that keeps trained models between runs.")
arguments, splits = parser.parse_args(), {}
unknown = set(arguments.jobs) - set(JOBS)
if unknown:
    parser.error(f"there is no job {min(unknown)}")
arguments.models.mkdir(parents=True, exist_ok=True)
for name in arguments.jobs or JOBS:
    job, sets = JOBS[name]
    for data in (arguments.sets or sets).split(","):
        print(f"\n### {name}: {data}")
        job(splits.setdefault(data, Split.find(arguments.data, data, arguments.models.resolve())))
