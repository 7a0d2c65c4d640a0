"""Table 1 and Figure 1 of Gong and Wang (2001), on our phantom and on a digitised Hoffman slice.

    python -m benchmarks.reconstruction.paper

Grey and white matter are uniform at 4 and 1, with 1e6 counts. ML and MAP take 50 Fletcher–Reeves
iterations, with β from MCMC. The Hoffman slice is read from PETBAYES_DATA, where present; it has
no finer grid, so its counts come from the reconstruction's own. The figures go to
benchmarks/output/.
"""

import os
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.reconstruction.slices import simulate
from petbayes.core.image import Image
from petbayes.reconstruction.conjugate import map_fletcher_reeves, ml
from petbayes.reconstruction.posterior import sample_posterior
from petbayes.reconstruction.priors import make_prior
from petbayes.simulation.phantom import CORTEX, WHITE

ROOT = Path(__file__).parents[2]
MOST_DRAWS = 256
PAPER = {
    "ML": 13.4,
    "MAP, quadratic": 11.28,
    "MAP, membrane-paper": 8.2,
    "mh-paper, membrane-paper": 6.4,
}


def scans():
    ours = simulate(100, variation=0)
    yield "phantom", ours
    data = Path(os.environ.get("PETBAYES_DATA", ROOT.parent / "shared" / "data"))
    path = data / "hoffman_slice_catsim" / "hoffmanphantom.npy"
    if path.exists():
        classes = np.load(path)[..., 1:]
        labels = Image(WHITE * (classes == 0) + CORTEX * (classes == 1), ours.grid)
        yield "Hoffman", simulate(100, variation=0, labels=labels)
    else:
        print("The Hoffman slice is absent.\n")


def reconstructions(scan):
    model, rng = scan.model, np.random.default_rng(0)
    yield "ML", ml(model).image
    for name in ("quadratic", "membrane-paper", "fields"):
        prior = make_prior(name, model, fractions=scan.fractions, rng=rng)
        posterior = sample_posterior(model, prior, rng=rng, most_draws=MOST_DRAWS)
        if not posterior.converged:
            print(f"mcmc under {name} has not converged in {MOST_DRAWS} draws a chain.")
        if name != "fields":
            chosen = prior.with_betas(posterior.beta_draws.mean(axis=(0, 1)))
            flat = chosen.parameters(model.uniform_image())
            yield f"MAP, {name}", map_fletcher_reeves(model, chosen, start=flat).image
        if name != "quadratic":
            yield f"mcmc, {name}", posterior.mean
        if name == "membrane-paper":
            single = sample_posterior(
                model, prior, rng=rng, method="mh-paper", most_draws=MOST_DRAWS
            )
            yield f"mh-paper, {name}", single.mean


def draw(scan, images, path):
    figure = Figure((12, 6.4), layout="constrained")
    panels = {"Truth": scan.truth, "Counts": None} | images
    for axes, (title, image) in zip(figure.subplots(2, 4).flat, panels.items(), strict=True):
        if image is None:
            axes.imshow(scan.model.prompts[:, :, 0, 0], cmap="gray")
        else:
            axes.imshow(image[..., 0].T, cmap="gray", vmin=0, vmax=5.5)
        axes.set_title(title)
        axes.set_axis_off()
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path)


def main():
    columns = {"paper": PAPER}
    for name, scan in scans():
        images = dict(reconstructions(scan))
        draw(scan, images, ROOT / "benchmarks" / "output" / f"reconstruction-paper-{name}.png")
        columns[name] = {method: scan.rmse(image) for method, image in images.items()}
        columns[name]["MLEM, 50 iterations"] = scan.mlem_errors[0]
    print("| RMSE (share of ML's) |", *(f"{name} |" for name in columns))
    print("|---" * (len(columns) + 1) + "|")
    for method in columns["phantom"]:
        cells = (
            f"{column[method]:.3g} ({column[method] / column['ML']:.2f})"
            if method in column
            else ""
            for column in columns.values()
        )
        print(f"| {method} |", *(f"{cell} |" for cell in cells))


if __name__ == "__main__":
    main()
