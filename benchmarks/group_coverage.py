"""Do the group level's intervals cover the truth, on cohorts simulated from curves?

    python -m benchmarks.group_coverage [PEOPLE [COHORTS [SEED]]]

Each person of a pool has four scans, fitted by `petbayes.fit` to an input whose scale and parent
fraction are both wrong. Cohorts are drawn from the pool and analysed with default settings.
"""

import sys
from collections import defaultdict

import numpy as np
import pandas as pd

import petbayes
from petbayes.core.inputs import PlasmaInput
from petbayes.core.threads import using_threads
from petbayes.group.cohort import analyse
from petbayes.group.contrast import fit_contrast
from petbayes.group.design import Design
from petbayes.group.estimates import Estimates
from petbayes.io.sidecar import sidecar_keys
from petbayes.kinetics.drive import Drive
from petbayes.simulation import curves as simulated

BINDING = np.geomspace(0.4, 3.0, 12)
NOISE = np.tile([0.01, 0.02, 0.04], 4)
TREATMENT = np.tile([1.0, 1.1, 1.2, 1.3], 3)
"""Per region: the typical k3/k4, the curve's noise, and the factor of the treatment on V_T."""

OCCUPANCY = (0.2, 0.9)
SESSIONS = ("baseline", "rescan", "blocked", "treated")
FRAMES = simulated.standard_frames()


def fit_scan(rng, volume, binding, input_error):
    """The table `kinpar` of a scan with this V_ND and k3/k4."""
    shape = {"clearance": 0.012 * rng.lognormal(0, 0.2), "metabolism": 0.04 * rng.lognormal(0, 0.2)}
    k1 = 0.3 * rng.lognormal(0, 0.15, len(binding))
    constants = np.column_stack([k1, k1 / volume, 0.08 * binding, np.full_like(k1, 0.08)])
    drive = Drive.of(FRAMES, simulated.bolus_input(**shape), 0.0)
    clean = simulated.two_tissue_curves(drive, constants, 0.05)
    noisy = rng.normal(clean, NOISE[:, None] * simulated.noise_sd(FRAMES, clean, 1.0))

    shape["metabolism"] *= rng.lognormal(0, input_error)
    seen, scale = simulated.bolus_input(**shape), rng.lognormal(0, input_error)
    blood = PlasmaInput(seen.time, scale * seen.parent_plasma, scale * seen.whole_blood)
    fitted = petbayes.fit(noisy, blood=blood, sidecar=sidecar_keys(FRAMES, "C11"), threads=1)
    return fitted.to_dataframe()[["region", "VT", "VT_sd"]]


def simulate_pool(rng, people, input_error):
    """The estimates by (subject, session), and each person's truth and test-retest change."""
    estimates, truth = {}, {}
    for subject in map(str, range(people)):
        volume, share = 2.0 * rng.lognormal(0, 0.1), rng.uniform(*OCCUPANCY)
        binding = BINDING * rng.lognormal(0, 0.15) * rng.lognormal(0, 0.08, len(BINDING))
        bindings = binding, binding, (1 - share) * binding, TREATMENT * (1 + binding) - 1
        for session, theirs in zip(SESSIONS, bindings, strict=True):
            table = fit_scan(rng, volume, theirs, input_error)
            estimates[subject, session] = table.assign(scan=f"{subject}_{session}")
        repeat = np.log(estimates[subject, "rescan"]["VT"] / estimates[subject, "baseline"]["VT"])
        truth[subject] = {"occupancy": 100 * share, "VND": volume, "repeat": repeat.median()}
    return estimates, pd.DataFrame(truth).T


def analysed(estimates, members, **asked):
    """The tables of a cohort of (subject, session) scans."""
    scans = pd.DataFrame(members, columns=["subject", "session"])
    scans["scan"] = scans["subject"] + "_" + scans["session"]
    kinpar = pd.concat([estimates[member] for member in members])
    return analyse(Estimates.of(kinpar, "VT"), scans, Design.parse(**asked)).tables


def covers(table, name, truth):
    """Per row, whether the interval holds the truth. One without bounds does."""
    return ~((table[f"{name}_lo"] > truth) | (table[f"{name}_hi"] < truth)).to_numpy()


def logarithms(estimates, people):
    """(sessions, people, regions) ln V_T and its variance, as the group level takes them."""
    scans = pd.DataFrame({"scan": [f"{each}_{name}" for name in SESSIONS for each in people]})
    found = Estimates.of(pd.concat(estimates.values()), "VT").positive(scans).log()
    return [array.reshape(len(SESSIONS), len(people), -1) for array in found]


def contrast_checks(rng, logs, variances):
    """The model itself, without the tables around it, so that many cohorts can be drawn."""
    people = rng.choice(logs.shape[1], 20, replace=False)
    effects = np.log(np.r_[np.exp(np.log(TREATMENT).mean()), TREATMENT])
    # Either untreated scan may come first, or the pool's own chance difference would be an effect.
    first = rng.integers(0, 2, 20)
    groups = np.column_stack([np.arange(20) >= 12, np.ones(20)])
    for null, second in ((False, np.full(20, SESSIONS.index("treated"))), (True, 1 - first)):
        before, after = (first[:8], people[:8]), (second[:8], people[:8])
        once = np.r_[first[:12], second[12:]], people
        problems = {
            "8 people twice": (
                logs[after] - logs[before],
                variances[after] + variances[before],
                np.ones((8, 1)),
            ),
            "groups of 12 and 8": (logs[once], variances[once], groups),
        }
        for design, problem in problems.items():
            effect = fit_contrast(*problem).effect
            lo, hi = effect.interval
            what = "null called significant" if null else "covers the contrast"
            hits = effect.p < 0.05 if null else (lo <= effects) & (effects <= hi)
            yield f"{design}: {what}, all regions", hits[:1]
            yield f"{design}: {what}, each region", hits[1:]


def occupancy_checks(estimates, truth, people):
    def scans(subjects, second):
        return [(each, session) for each in subjects for session in ("baseline", second)]

    blocking = scans(people[:5], "blocked")
    gaps = (truth["occupancy"] - truth["occupancy"][people[0]]).abs()
    designs = {
        "with 8 test-retest pairs": (blocking + scans(people[5:13], "rescan"), {}),
        "with --scan-error": (blocking, {"scan_error": truth["repeat"].std() / np.sqrt(2)}),
        "alone, at one dose": (scans(gaps.nsmallest(5).index, "blocked"), {}),
        "alone, at many doses": (blocking, {}),
    }
    asked = {"occupancy": ("baseline", "blocked"), "retest": ("baseline", "rescan")}
    for design, (members, given) in designs.items():
        table = analysed(estimates, members, **asked, **given)["occupancy"].set_index("subject")
        each = table.drop("mean")
        for column in ("occupancy", "VND"):
            hits = covers(each, column, truth.loc[each.index, column])
            yield f"5 blocking pairs {design}: covers {column}", hits
    hits = covers(table.loc[["mean"]], "occupancy", truth["occupancy"].mean())
    yield "5 blocking pairs: covers the mean occupancy", hits


def coverage(people, cohorts, input_error, seed):
    """The share of cohorts, or of their people or regions, that meet each check."""
    rng = np.random.default_rng(seed)
    estimates, truth = simulate_pool(rng, people, input_error)
    logs, hits = logarithms(estimates, truth.index), defaultdict(list)
    for index in range(cohorts):
        checks = list(contrast_checks(rng, *logs))
        if index % 12 == 0:  # each gives five occupancies, and the pool has only so many
            drawn = list(rng.choice(truth.index, 13, replace=False))
            checks += occupancy_checks(estimates, truth, drawn)
        for name, found in checks:
            hits[name].extend(found)
    return {name: float(np.mean(found)) for name, found in hits.items()}


def main(people=400, cohorts=2000, seed=2027):
    errors = (0.05, 0.10)
    with using_threads(1):
        columns = [coverage(people, cohorts, error, seed + n) for n, error in enumerate(errors)]
    print("| Check |", " | ".join(f"Input error {error:.0%}" for error in errors), "|")
    print("|---|---|---|")
    for name in columns[0]:
        print(f"| {name} |", " | ".join(f"{column[name]:.3f}" for column in columns), "|")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
