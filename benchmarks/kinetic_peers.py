"""The peers' half of `benchmarks.kinetic_methods`, run by the Python that has them installed.

    PYTHON benchmarks/kinetic_peers.py CURVES.npz

It prints one JSON line: per job, the curves fitted per second of CPU and the median estimate.
Each peer runs with its own defaults, after a first call that compiles it.
"""

import json
import sys
import time
import warnings
from importlib.metadata import version

import numpy as np


def timed(fit, curves):
    fit(curves[:1])
    best = np.inf
    for _ in range(3):
        start = time.process_time()
        estimates = fit(curves)
        best = min(best, time.process_time() - start)
    return len(curves) / best, float(np.median(estimates))


def niftypad_srtm(scan):
    from niftypad import basis, kt, models

    edges = np.array([scan["start"], scan["end"]]).astype(int)
    table = basis.make_basis(kt.interpt1(kt.dt2mft(edges), scan["reference"], edges), edges)
    return lambda curves: [models.srtmb_basis(curve.copy(), table)["bp"] for curve in curves]


def petpal_plot(scan, name):
    from petpal.kinetic_modeling.parametric_images import (
        generate_parametric_images_with_graphical_method as plot,
    )

    minutes, plasma, tstar = (scan["start"] + scan["end"]) / 120, scan["mean"], scan["tstar"] / 60
    return lambda curves: plot(minutes, plasma, curves[None, None], float(tstar), name)[0]


def volume(k1, k2, k3, k4, *_):
    return k1 / k2 * (1 + k3 / k4)


def petpal_two_tissue(scan):
    from petpal.kinetic_modeling import tac_fitting, tcms_as_convolutions

    minutes = (scan["start"] + scan["end"]) / 120
    plasma = np.array([scan["time"] / 60, scan["plasma"]])

    def fit(curve):
        model = tcms_as_convolutions.gen_tac_2tcm_cpet_from_tac
        fitter = tac_fitting.TACFitter(plasma, np.array([minutes, curve]), tcm_func=model)
        fitter.run_fit()
        return volume(*fitter.fit_results[0])

    return lambda curves: [fit(curve) for curve in curves]


def petpal_two_tissue_frames(scan):
    from petpal.kinetic_modeling.tac_fitting import FrameAveragedTACFitter
    from petpal.utils.scan_timing import ScanTimingInfo
    from petpal.utils.time_activity_curve import TimeActivityCurve

    timing = ScanTimingInfo.from_start_end(scan["start"], scan["end"])
    plasma = TimeActivityCurve(scan["time"] / 60, scan["plasma"])

    def fit(curve):
        tissue = TimeActivityCurve((scan["start"] + scan["end"]) / 120, curve)
        fitter = FrameAveragedTACFitter(plasma, tissue, timing)
        fitter.run_fit()
        return volume(*fitter.fit_results[0])

    return lambda curves: [fit(curve) for curve in curves]


def main():
    warnings.simplefilter("ignore")
    scan = dict(np.load(sys.argv[1]))
    niftypad, petpal = f"NiftyPAD {version('niftypad')}", f"PETPAL {version('petpal')}"
    jobs = [
        ("srtm", f"{niftypad}, `srtmb_basis`", niftypad_srtm(scan), 300),
        ("logan", petpal, petpal_plot(scan, "logan"), 100_000),
        ("patlak", petpal, petpal_plot(scan, "patlak"), 100_000),
        ("2tcm", f"{petpal}, `FrameAveragedTACFitter`", petpal_two_tissue_frames(scan), 10),
        ("2tcm", f"{petpal}, `TACFitter`", petpal_two_tissue(scan), 20),
    ]
    print(json.dumps([(key, peer, *timed(fit, scan[key][:n])) for key, peer, fit, n in jobs]))


if __name__ == "__main__":
    main()
