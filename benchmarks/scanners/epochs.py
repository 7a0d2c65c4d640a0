"""How fast MAP under the relative difference prior converges.

    python -m benchmarks.scanners.epochs [rings] [hr+]

β is the one that the counts choose. Each run starts from one pass of OSEM, which is counted, as
are the snapshots of SVRG. The reference is a run to a tenth of the usual tolerance, by BFGS alone.
"""

import sys

import numpy as np
from scipy import sparse

from benchmarks.scanners import brain
from benchmarks.scanners.agreement import cores, span_one_scan
from petbayes.io.interfile import read_image, read_sinogram
from petbayes.projection.system import system_model
from petbayes.reconstruction.descent import TOLERANCE
from petbayes.reconstruction.em import default_subsets, osem
from petbayes.reconstruction.likelihood import count_model
from petbayes.reconstruction.priors import make_prior
from petbayes.reconstruction.solve import solve_map
from petbayes.spatial.fractions import tissue_fractions

EPOCHS = (4, 7, 10, 20)


def rings():
    files = span_one_scan()
    phantom = read_image(files.pop("like"))
    terms = [read_sinogram(path) for path in files.values()]
    model = count_model(system_model(terms[0].geometry, phantom.grid), *(t.values for t in terms))
    return model, sparse.csr_array([core.ravel() / core.sum() for _, core in cores(phantom)])


def hr_plus():
    scan = brain.simulate()
    prompts, grid = scan.counts["prompts"], scan.counts["like"].grid
    operator = system_model(prompts.geometry, grid, psf=brain.PSF)
    model = count_model(operator, prompts.values, scan.counts["mult"], scan.counts["additive"])
    parts = [tissue_fractions(labels, grid).averaging() for labels in (scan.labels, scan.regions())]
    return model, sparse.vstack(parts)


def report(name, model, regions):
    rng = np.random.default_rng(0)
    beta = make_prior("rdp", model, rng=rng).betas[0]
    prior = make_prior("rdp", model, beta=beta, rng=rng)  # with every voxel of the air free
    reference = solve_map(model, prior, subsets=1, tolerance=TOLERANCE / 10)
    means = regions @ reference.image.ravel()
    start = prior.parameters(osem(model, 1, default_subsets(model.operator.shape[0])))
    cells = []
    for epochs in EPOCHS:
        image = solve_map(model, prior, epochs - 1, start=start).image
        cells.append(f"{np.abs(regions @ image.ravel() / means - 1).max():.2%}")
    print(f"| {name} | {len(means)} | {' | '.join(cells)} | {reference.passes[-1]:.0f} |")


if __name__ == "__main__":
    cases = {"rings": rings, "hr+": hr_plus}
    print("The largest error of a regional mean, after so many epochs:\n")
    print(f"| Scan | Regions | {' | '.join(map(str, EPOCHS))} | The reference's epochs |")
    print("|---" * (len(EPOCHS) + 3) + "|")
    for name in sys.argv[1:] or cases:
        report(name, *cases[name]())
