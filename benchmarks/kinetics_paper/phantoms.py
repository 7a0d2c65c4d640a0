"""Figures 5–7 and the check by smoothing, on phantoms in place of the paper's scans."""

import numpy as np
from scipy.ndimage import binary_erosion, gaussian_filter

from benchmarks.kinetics_paper import setting
from benchmarks.kinetics_paper.output import new_figure, print_table, save
from petbayes.core.image import Grid
from petbayes.simulation import phantom
from petbayes.simulation.curves import distribution_volume, two_tissue_curves
from petbayes.stats.agreement import agreement

GRID = Grid((72, 88, 1), np.diag([2.096, 2.096, 2.43, 1]))
NOISE_LEVEL = 1.0
SMOOTHING = 1.5  # the Gaussian's sd, in voxels

# K1, k2, k3, k4 per minute.
OPIOID = {
    phantom.WHITE: (0.15, 0.1, 0.15, 0.1),
    phantom.CORTEX: setting.TARGET,
    phantom.DEEP_GREY: (0.45, 0.2, 0.55, 0.1),
}
DOPAMINE = {
    phantom.WHITE: (0.2, 0.16, 0, 0),
    phantom.CORTEX: (0.4, 0.28, 0, 0),
    phantom.DEEP_GREY: (0.4, 0.1, 0, 0),
}
CEREBELLUM = (0.4, 0.4, 0, 0)


def _scan(rng, tissues):
    """The slice's labels, and the noisy curves and true V_T of its tissue."""
    labels = phantom.brain_labels(GRID).values[..., 0]
    labels = np.where(np.isin(labels, list(tissues)), labels, 0)
    constants = np.array([tissues[label] for label in labels[labels > 0]])
    for column in (0, 1):
        constants[:, column] *= np.exp(0.05 * phantom.smooth_field(GRID, rng)[labels > 0, 0])
    curves = setting.add_noise(rng, two_tissue_curves(setting.PLASMA, constants), NOISE_LEVEL)
    return labels, curves, distribution_volume(constants)


def _place(labels, values, fill=np.nan):
    picture = np.full(labels.shape + values.shape[1:], fill)
    picture[labels > 0] = values
    return picture


def _smooth(labels, values):
    """Within the tissue alone, so that its edge is not dimmed."""
    blurred, share = (
        gaussian_filter(_place(labels, each, 0.0), SMOOTHING, axes=(0, 1))[labels > 0]
        for each in (values, np.ones_like(values))
    )
    return blurred / share


def _show(figure, panels, labels, maps, label, **limits):
    for panel, (title, values) in zip(panels, maps.items(), strict=False):
        picture = panel.imshow(_place(labels, values).T, origin="lower", **limits)
        panel.set_title(title)
    for panel in panels:
        panel.set_axis_off()
    figure.colorbar(picture, ax=panels, label=label, shrink=0.8)


def _plasma(rng):
    labels, curves, truth = _scan(rng, OPIOID)
    names = ("spectral", "depict", "sbl-paper")
    fits = {name: setting.fit(name, setting.PLASMA, curves) for name in names}
    figure, panels = new_figure(2, 4)
    volumes = {setting.LABELS[name]: fit.main.value for name, fit in fits.items()}
    _show(figure, panels[0], labels, volumes | {"Truth": truth}, "V_T", vmin=0, vmax=18)
    orders = {setting.LABELS[name]: fit.order for name, fit in fits.items()}
    orders["Truth"] = np.full(len(truth), 2)
    _show(figure, panels[1], labels, orders, "Model order", vmin=1, vmax=4)
    save(figure, "figure5-6")

    rows, smoothed = [], _smooth(labels, curves)
    cores = [
        binary_erosion(labels == label, iterations=2)[labels > 0]
        for label in (phantom.WHITE, phantom.DEEP_GREY)
    ]
    for name, fit in fits.items():
        after = _smooth(labels, np.nan_to_num(fit.main.value))
        before = setting.fit(name, setting.PLASMA, smoothed).main.value
        cells = [
            f"{100 * (ours[core].mean() / other[core].mean() - 1):+.1f}"
            for core in cores
            for ours, other in ((after, before), (fit.main.value, truth))
        ]
        rows.append([setting.LABELS[name], f"{np.nanmean(fit.order):.2f}", *cells])
    header = [
        "Method",
        "Mean order",
        "Low V_T: by smoothing",
        "true",
        "High V_T: by smoothing",
        "true",
    ]
    print_table(f"% bias of V_T in a phantom of {len(truth):,} voxels", header, rows)


def _reference(rng):
    labels, curves, volume = _scan(rng, DOPAMINE)
    drive, truth = setting.reference(CEREBELLUM), volume / distribution_volume(CEREBELLUM) - 1
    maps = {
        setting.LABELS[name]: setting.fit(name, drive, curves).main.value
        for name in ("srtm", "depict", "sbl-paper")
    }
    figure, panels = new_figure(1, 4)
    _show(figure, panels[0], labels, maps | {"Truth": truth}, "BP_ND", vmin=0, vmax=3.5)
    save(figure, "figure7")
    srtm = maps.pop("SRTM")
    return {f"{label}, phantom's voxels": (srtm, values) for label, values in maps.items()}


def bland_altman(comparisons):
    """`comparisons` maps a title to SRTM's BP_ND and another method's."""
    figure, panels = new_figure(1, len(comparisons))
    rows = []
    for panel, (title, (srtm, other)) in zip(panels[0], comparisons.items(), strict=True):
        result = agreement(srtm, other)
        panel.plot((srtm + other) / 2, other - srtm, ".", markersize=1.5, alpha=0.5)
        lines = result.bias, result.limit_lo, result.limit_hi
        for line, style in zip(lines, ("-", "--", "--"), strict=True):
            panel.axhline(line, color="black", linestyle=style, linewidth=0.8)
        panel.set_ylim(result.bias + 2.5 * (np.array(lines[1:]) - result.bias))
        panel.set_title(title, fontsize=9)
        panel.set_xlabel("Mean BP_ND")
        limits = f"{result.limit_lo:+.3f} to {result.limit_hi:+.3f}"
        rows.append([title, f"{result.pairs:,}", f"{result.bias:+.3f}", limits])
    panels[0, 0].set_ylabel("Difference from SRTM")
    save(figure, "bland-altman")
    print_table("BP_ND less SRTM's", ["Method", "Pairs", "Bias", "95% limits of agreement"], rows)


def run(rng):
    """Returns the comparisons with SRTM, for `bland_altman`."""
    _plasma(rng)
    return _reference(rng)
