"""STIR's half of the benchmarks and tests, run by a Python that has STIR installed.

    PYTHON stir_peer.py time IMAGE.hv SINOGRAM.hs SUBSETS TIMED
    PYTHON stir_peer.py project IMAGE.hv SINOGRAM.hs OUT.npz

`time` prints a JSON line of CPU seconds for a whole pass, from TIMED of SUBSETS subsets.
It uses STIR's default ray-tracing matrix, with one ray, and fills its cache first. `project` saves
what STIR reads from both files, and its own projection of the image by parallelproj.
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import stir


def seconds(job):
    """The faster of two runs, which leaves out filling the cache."""
    runs = []
    for _ in range(2):
        start = time.process_time()
        job()
        runs.append(time.process_time() - start)
    return min(runs)


def time_passes(image, sinogram, subsets, timed):
    subsets, timed = int(subsets), int(timed)
    chosen = [(k + 1) % subsets for k in range(timed)]  # subset 0 gains least from symmetry
    pair = stir.ProjectorByBinPairUsingProjMatrixByBin(stir.ProjMatrixByBinUsingRayTracing())
    pair.set_up(sinogram.get_proj_data_info(), image)
    forward, back = pair.get_forward_projector(), pair.get_back_projector()
    projected = stir.ProjDataInMemory(sinogram)

    likelihood = stir.PoissonLogLikelihoodWithLinearModelForMeanAndProjData3DFloat()
    likelihood.set_input_data(sinogram)
    likelihood.set_projector_pair_sptr(pair)
    likelihood.set_use_subset_sensitivities(False)
    likelihood.set_sensitivity_filename(sys.argv[2])  # any image will do for the time
    likelihood.set_recompute_sensitivity(False)
    osem = stir.OSMAPOSLReconstruction3DFloat()
    osem.set_objective_function(likelihood)
    osem.set_num_subsets(subsets)
    osem.set_num_subiterations(timed)
    osem.set_start_subset_num(chosen[0])
    osem.set_disable_output(True)
    osem.set_up(image)

    jobs = {
        "forward": lambda: [forward.forward_project(projected, k, subsets, False) for k in chosen],
        "back": lambda: [back.back_project(sinogram, k, subsets) for k in chosen],
        "OSEM epoch": lambda: osem.reconstruct(image.clone()),
    }
    forward.set_input(image)
    back.start_accumulating_in_new_target()
    print(json.dumps({name: seconds(job) * subsets / timed for name, job in jobs.items()}))


def project(image, sinogram, out):
    projected = stir.ProjDataInMemory(sinogram)
    forward = stir.ForwardProjectorByBinParallelproj()
    forward.set_up(sinogram.get_proj_data_info(), image)
    forward.forward_project(projected, image)
    arrays = {"image": image, "sinogram": sinogram, "projected": projected}
    np.savez(out, **{name: array.as_array() for name, array in arrays.items()})


if __name__ == "__main__":
    for folder in Path(sys.prefix).glob("share/STIR-*/config"):  # as conda's activation does
        os.environ.setdefault("STIR_CONFIG_DIR", str(folder))
    stir.Verbosity.set(0)
    stir.set_num_threads(1)
    job, image_path, sinogram_path, *rest = sys.argv[1:]
    {"time": time_passes, "project": project}[job](
        stir.FloatVoxelsOnCartesianGrid.read_from_file(image_path),
        stir.ProjDataInMemory(stir.ProjData.read_from_file(sinogram_path)),
        *rest,
    )
