"""A real study from its files to its effects: ds004869, 26 scans of [11C]MC1.

    python -m benchmarks.study

Times both levels through the command, with reports, and compares SBL with the 2TCM. The dataset
is looked for in PETBAYES_DATA.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import petbayes

RAW = Path(os.environ.get("PETBAYES_DATA", "../shared/data")) / "ds004869"
OUT = Path(__file__).parent / "output" / "study"


def timed(level):
    """Wall seconds of one command. One scan of this study must fail."""
    command = [Path(sys.executable).with_name("petbayes"), "bids", RAW, OUT, level]
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != (level == "participant") or "Traceback" in done.stderr:
        sys.exit(done.stderr)
    return time.perf_counter() - start


def main():
    if not RAW.is_dir():
        sys.exit(f"Skipped: {RAW} is absent.")
    shutil.rmtree(OUT, ignore_errors=True)
    print("| Step | Seconds |\n|---|---|")
    for name in ("participant", "group", "participant again"):
        print(f"| {name} | {timed(name.split()[0]):.1f} |", flush=True)

    petbayes.bids(RAW, OUT, method="2tcm", report=False)
    cohort = petbayes.bids(RAW, OUT, "group", report=False, overwrite=True)
    repeats = cohort.to_dataframe("test_retest")
    cortex = repeats[repeats["region"].str.startswith("ctx")].groupby("analysis", sort=False)
    print("\n| Analysis | Cortical variability (%) | ICC |\n|---|---|---|")
    for name, rows in cortex:
        print(f"| {name} | {rows['variability'].mean():.1f} | {rows['icc'].mean():.2f} |")
    print("\n| Analysis | Subject | Occupancy (%) | V_ND |\n|---|---|---|---|")
    for row in cohort.to_dataframe("occupancy").itertuples():
        share = f"{row.occupancy:.0f} ({row.occupancy_lo:.0f} to {row.occupancy_hi:.0f})"
        volume = f"{row.VND:.2f} ({row.VND_lo:.2f} to {row.VND_hi:.2f})"
        print(f"| {row.analysis} | {row.subject} | {share} | {volume} |")


if __name__ == "__main__":
    main()
