"""Tables I and II, and Figures 1 and 2: one two-tissue curve at ten levels of noise."""

import numpy as np

from benchmarks.kinetics_paper import setting
from benchmarks.kinetics_paper.output import new_figure, print_table, save
from petbayes.simulation.curves import two_tissue_curves

LEVELS = 0.01 * 2.0 ** np.arange(10)

PUBLISHED_VT = {
    "sbl-paper": (0.003, 0.004, 0.008, 0.012, 0.021, 0.050, 0.108, 0.239, 0.471, 0.771),
    "depict": (0.005, 0.012, 0.009, 0.024, 0.043, 0.089, 0.178, 0.296, 0.578, 0.856),
    "spectral": (0.003, 0.006, 0.016, 0.038, 0.067, 0.148, 0.259, 0.486, 0.877, 1.370),
    "nlls": (0.001, 0.002, 0.004, 0.008, 0.017, 0.035, 0.076, 0.238, 3.096, 4.562),
}
PUBLISHED_BP = {
    "sbl-paper": (0.002, 0.003, 0.005, 0.009, 0.014, 0.023, 0.037, 0.061, 0.119, 0.205),
    "depict": (0.003, 0.006, 0.012, 0.020, 0.031, 0.046, 0.080, 0.117, 0.233, 0.353),
    "nlls": (0.000, 0.001, 0.001, 0.003, 0.005, 0.012, 0.025, 0.140, 1.368, 13.587),
}
HEADER = ["Noise level", *(f"{level:g}" for level in LEVELS)]


def run(rng, replicates):
    curves = np.tile(two_tissue_curves(setting.PLASMA, setting.TARGET), (replicates, 1))
    variances = []
    for number, source, drive, parameter, truth, published in (
        (1, "plasma", setting.PLASMA, "V_T", 10, PUBLISHED_VT),
        (2, "reference", setting.reference(), "BP_ND", 4, PUBLISHED_BP),
    ):
        noisy = [setting.add_noise(rng, curves, level) for level in LEVELS]
        fits = {name: [setting.fit(name, drive, each) for each in noisy] for name in published}
        rows = []
        for name, theirs in published.items():
            ours = [np.mean((fit.main.value - truth) ** 2) for fit in fits[name]]
            rows.append(
                [setting.LABELS[name], *(f"{error:.{3 + (error < 0.01)}f}" for error in ours)]
            )
            rows.append(["*paper*", *(f"*{error:.3f}*" for error in theirs)])
        print_table(f"Table {'I' * number}: MSE of {parameter}, {source} input", HEADER, rows)
        ratios = [fit.noise_variance.mean() for fit in fits["sbl-paper"]] / LEVELS
        variances.append([source.capitalize(), *(f"{ratio:.2f}" for ratio in ratios)])
        save(_figure(fits, parameter, truth), f"figure{number}")
    print_table("SBL's noise variance 1/β over the true one", HEADER, variances)


def _figure(fits, parameter, truth):
    figure, axes = new_figure(2, len(fits), height=2.0, sharey="row", sharex=True)
    places = np.arange(len(LEVELS))
    for (name, by_level), estimates, orders in zip(fits.items(), *axes, strict=True):
        values = np.array([fit.main.value for fit in by_level])
        estimates.axhline(truth, color="0.6", linewidth=0.8)
        estimates.errorbar(places, values.mean(axis=1), values.std(axis=1), fmt="o", markersize=3)
        estimates.set_title(setting.LABELS[name])
        shares = [[np.mean(fit.order == order) for fit in by_level] for order in range(1, 6)]
        picture = orders.pcolormesh(places, range(1, 6), shares, vmin=0, vmax=1)
        orders.set_xticks(places[::3], HEADER[1::3])
        orders.set_xlabel("Noise level")
    axes[0, 0].set_ylabel(f"{parameter}, mean ± sd")
    axes[1, 0].set_ylabel("Model order")
    figure.colorbar(picture, ax=axes[1, -1], label="Share")
    return figure
