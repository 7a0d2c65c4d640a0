"""The kinetic methods on one core, and the machine's limits."""

from unittest import mock

import numpy as np

from benchmarks.matrix.inputs import Voxels, tissue_for
from benchmarks.matrix.kinetic_peers import least_cpu
from benchmarks.matrix.peers import TSTAR, kinetic_speed
from benchmarks.parts import print_head, print_row
from petbayes.core.jit import kernel
from petbayes.core.scanner import preset
from petbayes.core.simd import LANES, WIDE, aligned_zeros, load_at, store_at, zeros
from petbayes.kinetics import sbl
from petbayes.kinetics.options import Options
from petbayes.kinetics.scan import choose_model
from petbayes.projection.system import system_model
from petbayes.simulation.curves import CARBON_11

_WIDTH = LANES * len(WIDE)


def _model(method, scan, curves):
    options = Options(tstar=TSTAR if method in ("logan", "ma1", "patlak") else None)
    how = {"decay_constant": CARBON_11, "options": options, "voxels": True}
    return choose_model(method, scan.timing, scan.source, curves, **how)


def print_methods(methods):
    """Fits with their intervals, once the choices from the scan are made."""
    print_head("Method", "Noise", "Voxels/s", "Peer", "Its voxels/s", "Ratio", "Medians")
    for method in methods:
        for noise in (0.03, 0.1, 0.2) if method in ("sbl", "bma") else (0.1,):
            scan = Voxels(tissue=tissue_for(method), noise=noise)
            curves, truth = scan.noisy(1000 if method == "sbl-paper" else 200_000)
            model = _model(method, scan, curves)
            seconds, fit = least_cpu(lambda model=model, curves=curves: model.fit(curves))
            speed, medians = len(curves) / seconds, [np.median(truth), np.nanmedian(fit.main.value)]
            rival = ["", "", ""]
            if peer := kinetic_speed(method, noise):
                name, theirs, median = peer
                rival = [name, rounded(theirs), rounded(speed / theirs)]
                medians.append(median)
            listed = ", ".join(f"{each:.3g}" for each in medians)
            print_row(f"`{method}`", f"{noise:.0%}", rounded(speed), *rival, listed)


def rounded(value):
    """With two or three figures."""
    return f"{value:.2g}" if value < 9.95 else f"{float(f'{value:.3g}'):,.0f}"


@kernel
def _multiply_add(values, rounds):
    """Sixteen independent chains of fused multiply-adds, which never leave the registers."""
    a, b = load_at(values, 0, zeros(WIDE)), load_at(values, _WIDTH, zeros(WIDE))
    c, d = load_at(values, 2 * _WIDTH, a), load_at(values, 3 * _WIDTH, a)
    factor, term = np.float32(0.999), np.float32(0.001)
    for _ in range(rounds):
        a, b, c, d = a * factor + term, b * factor + term, c * factor + term, d * factor + term
    store_at(values, 0, a + b + c + d)


@kernel
def _add_up(values):
    total = zeros(WIDE)
    for start in range(0, len(values), _WIDTH):
        total += load_at(values, start, total)
    store_at(values, 0, total)


def sbl_operations(model, curves):
    """The floating-point operations per curve of SBL's passes over the columns, and its steps."""
    sizes, columns = [], len(model.dictionary.gram)

    def update(*arguments, update=sbl._update):
        sizes.append(arguments[3])
        return update(*arguments)

    with mock.patch.multiple(sbl, _search=sbl._search.py_func, _update=update):
        model.fit(curves)
    # Φᵀy; and in each step a multiply-add per slot, then s, q and q²/s.
    searching = columns * np.sum(2 * np.array(sizes) + 7) / len(curves)
    return 2 * columns * curves.shape[1] + searching, len(sizes) / len(curves)


def projector_rates():
    """The operations and the bytes of images and sinograms per second, forward on an HR+."""
    geometry = preset("hr+")
    projector = system_model(geometry, geometry.grid(128))
    image = np.ones(projector.grid.shape, np.float32)
    seconds, lines = least_cpu(lambda: projector.forward(image))
    steps = 2 * projector._rays.reach.clip(0).sum() * np.sum(1 / abs(projector._views["u_k"]))
    # A step interpolates one column, and then adds two neighbours to each line.
    operations = steps * (3 * geometry.scanner.planes + 4 * geometry.planes)
    return operations / seconds, (image.nbytes + lines.nbytes) / seconds


def print_limits():
    """One core's arithmetic and memory limits, and how much of each the main kernels use."""
    rounds, values = 20_000_000, aligned_zeros(250_000_000 // _WIDTH * _WIDTH)
    values += 1
    single = 2 * 4 * _WIDTH * rounds / least_cpu(lambda: _multiply_add(values, rounds))[0]
    bandwidth = values.nbytes / least_cpu(lambda: _add_up(values))[0]

    scan = Voxels()
    curves = scan.noisy(200_000)[0]
    chosen = _model("sbl", scan, curves)
    model = chosen.models[chosen.sizes.argmax()]
    speed = len(curves) / least_cpu(lambda: model.fit(curves))[0]
    operations, steps = sbl_operations(model, curves[:300])
    projecting, moving = projector_rates()
    print_head("Kernel", "On one core", "The limit", "Used", "Share")
    for *names, limit, used in (
        ("`sbl`", "GFLOP/s, double precision", single / 2, operations * speed),
        ("`sbl`", "GB/s from memory", bandwidth, curves[0].nbytes * speed),
        ("Projector", "GFLOP/s, single precision", single, projecting),
        ("Projector", "GB/s to and from memory", bandwidth, moving),
    ):
        print_row(*names, rounded(limit / 1e9), rounded(used / 1e9), f"{used / limit:.1%}")
    print(
        f"\nA curve takes {1e6 / speed:.2f} µs, {steps:.1f} steps and {operations:,.0f} operations."
    )
