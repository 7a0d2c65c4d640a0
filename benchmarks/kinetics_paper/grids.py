"""Tables III and IV, and Figures 3 and 4: the bias of V_T over ranges of kinetics, at noise 1.

The bias is smooth, so it is simulated at about 10 × 10 points of each of the paper's grids,
closest at the low ends where it changes fastest, and interpolated to the rest.
"""

from dataclasses import replace

import numpy as np
from scipy.interpolate import RegularGridInterpolator

from benchmarks.kinetics_paper import setting
from benchmarks.kinetics_paper.output import new_figure, print_table, save

# Mean % bias, its sd, mean absolute % bias, its sd.
PUBLISHED_ONE = {
    "sbl-paper": (-0.681, 3.07, 0.792, 3.04),
    "depict": (-1.28, 4.05, 1.68, 3.90),
    "spectral": (5.94, 23.8, 5.94, 23.8),
    "nlls": (4.91, 81.5, 6.42, 81.4),
}
PUBLISHED_TWO = {
    "sbl-paper": (-0.0543, 0.212, 0.161, 0.149),
    "depict": (-0.00415, 0.449, 0.351, 0.281),
    "spectral": (0.756, 0.246, 0.756, 0.246),
    "nlls": (0.155, 0.183, 0.179, 0.159),
}


def _one_tissue(amplitudes, rates):
    """The curves and V_T of exponentials whose rates, like the paper's, include decay."""
    rates = rates - setting.DECAY
    columns = setting.PLASMA.convolve(rates.ravel()).T.reshape(*rates.shape, -1)
    return np.asarray(amplitudes)[..., None] * columns, amplitudes / rates


def _two_tissues(first_rates, second_rates):
    first, second = _one_tissue(0.01, first_rates), _one_tissue(0.006, second_rates)
    return first[0] + second[0], first[1] + second[1]


def run(rng, replicates):
    axes = {"w": np.linspace(1e-4, 0.02, 30), "ν": np.linspace(8e-4, 0.012, 40)}
    maps, absolute = _simulate(rng, replicates, _one_tissue, axes, order=1)
    _report("III", "one tissue", maps, absolute, PUBLISHED_ONE)
    save(_figure(maps, axes, most_bias=3), "figure3")

    axes = dict.fromkeys(("ν₁", "ν₂"), np.linspace(8e-4, 0.012, 36))
    maps, absolute = _simulate(rng, replicates, _two_tissues, axes, order=2)
    _report("IV", "two tissues", maps, absolute, PUBLISHED_TWO)
    save(_figure(maps, axes, most_bias=2), "figure4")


def _simulate(rng, replicates, tissue, axes, order):
    """On the paper's grid: each method's % bias and mean order, and the bias of an absolute λ."""
    nodes = [
        axis[np.unique(np.round(np.linspace(0, 1, 10) ** 2 * (len(axis) - 1)).astype(int))]
        for axis in axes.values()
    ]
    everywhere = tuple(np.meshgrid(*axes.values(), indexing="ij"))
    curves, truth = tissue(*np.meshgrid(*nodes, indexing="ij"))
    noisy = setting.add_noise(rng, curves, 1.0, replicates)
    # The weights and the penalty are those of the paper's whole grid, taken as one image.
    image = setting.add_noise(rng, tissue(*everywhere)[0], 1.0)
    models = {name: setting.model(name, setting.PLASMA, image, order) for name in PUBLISHED_ONE}

    def summarise(volumes, orders):
        # A curve that is all noise may have no fit, which is a V_T of zero.
        volume, order = np.nan_to_num([volumes, orders]).mean(axis=-1)
        return [
            RegularGridInterpolator(nodes, each)(everywhere)
            for each in (100 * (volume / truth - 1), order)
        ]

    fits = {name: model.fit(noisy) for name, model in models.items()}
    maps = {name: summarise(fit.main.value, fit.order) for name, fit in fits.items()}
    return maps, summarise(*_with_absolute_penalty(models["depict"], image, noisy))[0]


def _with_absolute_penalty(model, image, noisy):
    """V_T and order by basis pursuit whose λ does not follow each curve's size, as ours does."""
    typical = np.median(np.sqrt(image**2 @ model.weights))
    volumes, orders = np.empty((2, *noisy.shape[:-1]))
    for point in np.ndindex(noisy.shape[:2]):
        penalty = (
            model.options.penalty * typical / np.sqrt(noisy[point] ** 2 @ model.weights).mean()
        )
        options = replace(model.options, penalty=penalty)
        fit = type(model)(model.drive, model.weights, options).fit(noisy[point])
        volumes[point], orders[point] = fit.main.value, fit.order
    return volumes, orders


def _report(number, title, maps, absolute, published):
    biases = [(name, setting.LABELS[name], bias) for name, (bias, _) in maps.items()]
    rows = []
    for name, label, bias in [*biases, ("depict", "Basis pursuit, absolute λ", absolute)]:
        ours = bias.mean(), bias.std(), np.abs(bias).mean(), np.abs(bias).std()
        cells = [
            f"{each[i]:.2f} ({each[i + 1]:.2f})" for i in (0, 2) for each in (ours, published[name])
        ]
        rows.append([label, cells[0], f"*{cells[1]}*", cells[2], f"*{cells[3]}*"])
    header = ["Method", "Mean % bias (sd)", "*paper*", "Mean absolute % bias (sd)", "*paper*"]
    print_table(f"Table {number}: {title}", header, rows)


def _figure(maps, axes, most_bias):
    figure, panels = new_figure(2, len(maps), height=2.1, sharex=True, sharey=True)
    (row_name, rows), (column_name, columns) = axes.items()
    for (name, (bias, order)), top, bottom in zip(maps.items(), *panels, strict=True):
        biases = top.pcolormesh(1e3 * columns, 1e3 * rows, np.abs(bias), vmin=0, vmax=most_bias)
        orders = bottom.pcolormesh(1e3 * columns, 1e3 * rows, order, vmin=1, vmax=3)
        top.set_title(setting.LABELS[name])
        bottom.set_xlabel(f"{column_name} (10⁻³/s)")
    for panel in panels[:, 0]:
        panel.set_ylabel(f"{row_name} (10⁻³/s)")
    figure.colorbar(biases, ax=panels[0, -1], label="Absolute % bias", extend="max")
    figure.colorbar(orders, ax=panels[1, -1], label="Mean model order")
    return figure
