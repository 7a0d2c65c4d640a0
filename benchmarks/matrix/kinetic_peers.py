"""The peers' fits of some curves, run by a Python that has them installed.

    PYTHON kinetic_peers.py METHOD.npz...

It prints one JSON line. Per method: the peer, the curves that it fits per second of CPU, and their
median estimate. Each peer runs with its own defaults, after a first call that compiles it.
"""

import json
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np


def _weighted_basis(scan):
    """Columns of unit norm, the V_T of each, and the roots of the weights."""
    root = np.sqrt(scan["weights"])
    norms = np.linalg.norm(basis := scan["basis"] * root[:, None], axis=0)
    return basis / norms, 1 / scan["rates"] / norms, root


def scipy_loop(scan):
    from scipy.optimize import nnls

    basis, volumes, root = _weighted_basis(scan)
    return lambda curves: np.array([nnls(basis, curve)[0] for curve in curves * root]) @ volumes


def scikit_ard(scan):
    """The paper's iteration, with amplitudes of either sign."""
    from sklearn.linear_model import ARDRegression

    basis, volumes, root = _weighted_basis(scan)

    def fit(curve):
        norm = np.linalg.norm(curve)
        return norm * ARDRegression(fit_intercept=False).fit(basis, curve / norm).coef_ @ volumes

    return lambda curves: [fit(curve) for curve in curves * root]


def niftypad_basis(scan, fixed_k2prime):
    from niftypad import basis, kt, models

    edges = np.array([scan["start"], scan["end"]]).astype(int)
    reference = kt.interpt1(kt.dt2mft(edges), scan["reference"], edges)
    table = basis.make_basis(reference, edges, k2p=scan["k2prime"] / 60 if fixed_k2prime else None)
    model = models.srtmb_k2p_basis if fixed_k2prime else models.srtmb_basis
    return lambda curves: [model(curve.copy(), table)["bp"] for curve in curves]


def petpal_plot(scan, name):
    from petpal.kinetic_modeling.parametric_images import (
        generate_parametric_images_with_graphical_method as plot,
    )

    minutes, plasma, tstar = scan["minutes"], scan["mean"], scan["tstar"] / 60
    return lambda curves: plot(minutes, plasma, curves[None, None], float(tstar), name)[0]


def petpal_mrtm1(scan):
    from petpal.kinetic_modeling import reference_tissue_models as models

    fit = partial(models.fit_mrtm_2003_to_tac, scan["minutes"])
    return lambda curves: [
        models.calc_bp_from_mrtm_2003_fit(fit(curve, scan["reference"], 0.0)[0]) for curve in curves
    ]


def petpal_mrtm2(scan):
    from petpal.kinetic_modeling.parametric_images import apply_mrtm2_to_all_voxels as mrtm2

    given = scan["reference"], float(scan["k2prime"]), 0.0
    return lambda curves: mrtm2(
        scan["minutes"], curves[None, None], *given, np.ones((1, 1, len(curves)))
    )[0]


def petpal_model(scan, name, parameter):
    from petpal.kinetic_modeling import tac_fitting, tcms_as_convolutions

    model = getattr(tcms_as_convolutions, f"gen_tac_{name}_cpet_from_tac")
    plasma = np.array([scan["time"] / 60, scan["plasma"]])

    def fit(curve):
        fitter = tac_fitting.TACFitter(plasma, np.array([scan["minutes"], curve]), tcm_func=model)
        fitter.run_fit()
        return parameter(*fitter.fit_results[0][:-1])

    return lambda curves: [fit(curve) for curve in curves]


def _compartments(name, parameter):
    return "PETPAL", partial(petpal_model, name=name, parameter=parameter), 100


PEERS = {
    "spectral": ("SciPy", scipy_loop, 3000),
    "sbl-paper": ("scikit-learn", scikit_ard, 20),
    "1tcm": _compartments("1tcm", lambda k1, k2: k1 / k2),
    "2tcm": _compartments("2tcm", lambda k1, k2, k3, k4: k1 / k2 * (1 + k3 / k4)),
    "2tcm-irr": _compartments("2tcm_with_k4zero", lambda k1, k2, k3: k1 * k3 / (k2 + k3)),
    "srtm": ("NiftyPAD", partial(niftypad_basis, fixed_k2prime=False), 300),
    "srtm2": ("NiftyPAD", partial(niftypad_basis, fixed_k2prime=True), 300),
    "mrtm1": ("PETPAL", petpal_mrtm1, 30_000),
    "mrtm2": ("PETPAL", petpal_mrtm2, 30_000),
    "logan": ("PETPAL", partial(petpal_plot, name="logan"), 50_000),
    "patlak": ("PETPAL", partial(petpal_plot, name="patlak"), 50_000),
}
"""By our method: the peer, what sets it up, and how many curves it is timed on."""


def least_cpu(job):
    """The least CPU seconds of three calls, and what the last returned."""
    seconds = np.inf
    for _ in range(3):
        start = time.process_time()
        result = job()
        seconds = min(seconds, time.process_time() - start)
    return seconds, result


def measure(path):
    (name, set_up, _), scan = PEERS[path.stem], dict(np.load(path))
    fit, curves = set_up(scan), scan["curves"]
    fit(curves[:1])
    seconds, estimates = least_cpu(lambda: fit(curves))
    return name, len(curves) / seconds, float(np.nanmedian(estimates))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps({path.stem: measure(path) for path in map(Path, sys.argv[1:])}))
