"""The blood model against a processed input, against simulated truth, and on blood cut short.

    python -m benchmarks.fit.blood

The folders pbr28 and ds004869 are found through PETBAYES_DATA.
"""

import time

import numpy as np

import petbayes
from benchmarks.fit.setting import DATA
from petbayes.blood.model import fit_blood
from petbayes.core.blood import BloodSamples, Series
from petbayes.core.frames import Frames
from petbayes.io.blood import read_blood
from petbayes.io.scans import read_scan

SAMPLES = np.r_[10:61:10, 75:121:15, 150.0, 180, 300:1201:300, 1800, 2700, 3600, 5400]
METABOLITES = np.array([120.0, 300, 600, 1200, 1800, 3600, 5400])
FINE = np.arange(0.5, 5400)


def row(name, values, unit="%"):
    low, middle, high = np.percentile(values, [10, 50, 90])
    print(f"| {name} | {len(values)} | {middle:.1f}{unit} | {low:.1f} to {high:.1f} |")


def vt(curves, blood):
    return petbayes.fit(curves, blood=blood, threads=1).tables["kinpar"].VT.to_numpy()


def raw_against_processed():
    changes, seconds = [], []
    for curves in sorted((DATA / "pbr28").glob("*_tacs.tsv")):
        processed, *raw = (
            curves.with_name(curves.name.replace("tacs", f"recording-{name}_blood"))
            for name in ("processed", "manual", "autosampler")
        )
        changes += list(100 * (vt(curves, raw) / vt(curves, processed) - 1))
        scan, start = read_scan(curves, need_unit=True).acquisition, time.process_time()
        fit_blood(read_blood(raw, scan), scan.frames)
        seconds.append(time.process_time() - start)
    row("pbr28: change in V_T, raw against processed blood", changes)
    row("The same, without its sign", np.abs(changes))
    row("pbr28: CPU time to read and model the raw blood", 1000 * np.array(seconds), " ms")


def cut_short(minutes=48):
    changes, study = [], DATA / "ds004869"
    for curves in sorted(study.glob("derivatives/petprep/sub-1*/*/pet/*_tacs.tsv")):
        scan = read_scan(curves, need_unit=True).acquisition
        blood = read_blood(list((study / "/".join(curves.parts[-4:-1])).glob("*_blood.tsv")), scan)
        if blood.series[0].time[-1] > 5000:
            short = BloodSamples(tuple(one.where(one.time < 60 * minutes) for one in blood.series))
            whole, cut = (vt(curves, fit_blood(x, scan.frames).input) for x in (blood, short))
            changes.append(100 * np.nanmedian(cut / whole - 1))
    row(f"ds004869: change in V_T when blood after {minutes} min of 90 is withheld", changes)


def random_input(rng):
    """Feng's plasma curve, and a parent fraction that in one case of three is none of ours."""
    delay, peak, half, floor = rng.uniform([10, 150, 500, 0.05], [30, 400, 2500, 0.3])
    fast, middle, slow = rng.uniform([1.5, 0.1, 0.003], [4, 0.3, 0.015]) / 60
    fractions = [
        lambda t: floor + (1 - floor) / (1 + (t / half) ** 2),
        lambda t: floor + (1 - floor) * np.exp(-t / half),
        lambda t: (1 + (2 * t / half) ** 2) ** -0.4,
    ]

    def plasma(time):
        t = np.maximum(time - delay, 0)
        bolus = (fast * peak * t - 20) * np.exp(-fast * t)
        return bolus + 12 * np.exp(-middle * t) + 8 * np.exp(-slow * t)

    return plasma, fractions[rng.integers(3)]


def simulated(noise=0.03, count=300):
    rng, frames = np.random.default_rng(2027), Frames.from_durations(np.array([5400.0]))
    ours, straight = [], []
    for _ in range(count):
        plasma, fraction = random_input(rng)
        counted = plasma(SAMPLES) * rng.normal(1, noise, len(SAMPLES))
        parent = np.minimum(fraction(METABOLITES) * rng.normal(1, noise, len(METABOLITES)), 1)
        series = (
            Series("plasma", "manual", SAMPLES, counted),
            Series("parent_fraction", "manual", METABOLITES, parent),
        )
        found = fit_blood(BloodSamples(series), frames).input
        lines = np.interp(FINE, SAMPLES, counted) * np.interp(FINE, [0, *METABOLITES], [1, *parent])
        truth = (plasma(FINE) * fraction(FINE)).sum()
        ours.append(100 * (np.interp(FINE, found.time, found.parent_plasma).sum() / truth - 1))
        straight.append(100 * (lines.sum() / truth - 1))
    row(f"Simulated, {noise:.0%} noise: error in the input's integral", ours)
    row("The same samples joined by straight lines", straight)


def main():
    print("| Measure | Cases | Median | 10th to 90th percentile |\n|---|--:|--:|--:|")
    simulated()
    if DATA.is_dir():
        raw_against_processed()
        cut_short()
    else:
        print("\nThe real scans are absent, and were skipped: set PETBAYES_DATA to their folder.")


if __name__ == "__main__":
    main()
