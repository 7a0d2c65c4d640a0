"""Our projections and images beside STIR's, through the public functions.

PETBAYES_DATA=/path/to/data python -m benchmarks.scanners.agreement
"""

import os
from pathlib import Path

import numpy as np
from scipy import ndimage

import petbayes
from petbayes.io.interfile import read_image, read_sinogram
from petbayes.projection.projector import Projector

DATA = Path(os.environ.get("PETBAYES_DATA", "../shared/data"))


def difference(ours, theirs):
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


def cores(phantom):
    """The level and the mask of each uniform part of the phantom, less its rim and the air."""
    body = ndimage.binary_fill_holes(phantom.values > 0, axes=(0, 1))
    for level in np.unique(phantom.values):
        core = ndimage.binary_erosion(body & (phantom.values == level), np.ones((3, 3, 1)))
        parts, count = ndimage.label(core)
        for part in range(1, count + 1):
            if np.count_nonzero(parts == part) >= 10:  # not a chance voxel of a blurred edge
                yield float(level), parts == part


def region_means(phantom, image):
    """The phantom's levels, and the image's means at the same places in the world."""
    found = []
    for level, core in cores(phantom):
        world, affine = phantom.grid.to_world(np.argwhere(core)), image.grid.affine
        index = np.linalg.solve(affine[:3, :3], (world - affine[:3, 3]).T)
        found.append((level, image.values[tuple(index.round().astype(int))].mean()))
    return np.transpose(found)


def span_one_scan():
    """The arguments of `recon` for STIR's noisy scan on 8 rings."""
    folder = DATA / "stir_interop/2_3d_span1"
    files = {"prompts": "prompts.hs", "mult": "mult_factors.hs", "additive": "additive_term.hs"}
    return {name: folder / file for name, file in (files | {"like": "phantom.hv"}).items()}


def projections():
    for path in sorted(DATA.glob("stir_interop/*/fwd_*.hs")):
        phantom, theirs = read_image(path.with_name("phantom.hv")), read_sinogram(path)
        ours = petbayes.project(phantom, path).values
        back = Projector(theirs.geometry, phantom.grid).adjoint(theirs.values)
        products = [
            np.sum(a * b, dtype=float) for a, b in ((ours, theirs.values), (back, phantom.values))
        ]
        adjoint = abs(products[0] / products[1] - 1)
        yield (
            f"{path.parent.name}, {path.stem}",
            f"{difference(ours, theirs.values):.3%} (adjoint {adjoint:.0e})",
        )


def reconstructions():
    scan, folder = span_one_scan(), DATA / "stir_interop/1_2d_noarc"
    for name, options in {
        "mlem_parallelproj_20": {"method": "mlem", "iterations": 20},
        "osem_parallelproj_8subsets_32": {"method": "osem", "iterations": 4, "subsets": 8},
    }.items():
        theirs = read_image(scan["like"].with_name(f"{name}.hv")).values
        yield name, f"{difference(petbayes.recon(**scan, **options)['activity'], theirs):.2%}"
    for size in (2, 1):
        result = petbayes.recon(folder / "fwd_raytrace10.hs", method="mlem", voxel_size=size)
        pairs = region_means(read_image(folder / "phantom.hv"), result.images["activity"]).T
        means = ", ".join(f"{mean:.3f} of {level:g}" for level, mean in pairs)
        yield f"MLEM of the slice, {size} mm", means

    like = DATA / "stir_utah/test_image_PM_QP_6.hv"
    prompts = like.with_name("Utahscat600k_ca_seg4.hs")
    ours = petbayes.recon(prompts, like=like, method="mlem", iterations=6)["activity"]
    # STIR's image left out the end planes, and is six noisy updates under a prior.
    pair = [ndimage.gaussian_filter(x, 1.5)[..., 2:-2] for x in (ours, read_image(like).values)]
    correlation = np.corrcoef(pair[0].ravel(), pair[1].ravel())[0, 1]
    total = pair[0].sum() / pair[1].sum()
    yield (
        "Utah, smoothed",
        f"{difference(*pair):.1%} (correlation {correlation:.3f}, sum {total:.3f})",
    )


if __name__ == "__main__":
    print("| Case | Difference |\n|---|---|")
    for case, figure in (*projections(), *reconstructions()):
        print(f"| {case} | {figure} |")
