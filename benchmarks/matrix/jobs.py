"""The rows of the matrix."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from benchmarks.matrix import peers
from benchmarks.matrix.inputs import Counts, Events, Fits, Nothing, Study, Table, Voxels, tissue_for
from petbayes.kinetics.methods import METHODS

SINOGRAMS = {"mult": "mult.hs", "additive": "additive.hs", "like": "activity.nii.gz"}
LABELS = {"labels": "labels.nii.gz"}


@dataclass(frozen=True)
class Job:
    """`petbayes.COMMAND(*arguments, **options)`, run in the folder of its `input`.

    `name` is the command, and then whatever tells the row from others. `peer` takes the input and
    its folder to a `peers.Timing`, or to None where the peer is absent.
    """

    name: str
    size: str
    input: Any
    arguments: tuple[str, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)
    peer: Callable[..., peers.Timing | None] | None = None

    @property
    def command(self):
        return self.name.split()[0]


def fit(size, scan, method="sbl", suffix="", **options):
    source = {"reference": "reference.tsv"} if scan.tissue == "reference" else {}
    options |= {"method": method} | (source or {"blood": "blood.tsv"})
    peer = partial(peers.kinetic, method) if isinstance(scan, Voxels) and not suffix else None
    return Job(f"fit {method} {suffix}".strip(), size, scan, (scan.file,), options, peer)


def fits():
    for method in METHODS:
        tissue = tissue_for(method)
        yield fit("small", Table(tissue=tissue), method)
        yield fit("large", Voxels(10_000 if method == "sbl-paper" else 10**6, tissue), method)
    yield fit("small", Table(tissue="reference"), suffix="--reference")
    yield fit("large", Voxels(tissue="reference"), suffix="--reference")
    yield fit("small", Table(), suffix="--bootstrap 200", bootstrap=200)
    yield fit("large", Voxels(10_000), suffix="--bootstrap 200", bootstrap=200)
    yield fit("large", Voxels(), suffix="--pool", pool=True)


def recon(size, scan, method, peer=None, **options):
    options |= SINOGRAMS | {"method": method}
    return Job(f"recon {method}", size, scan, ("prompts.hs",), options, peer)


def reconstructions():
    small, slice_, volume = Counts("small", 2e5), Counts("slice", 1e6), Counts("hr+", 6e7)
    for method in ("mcmc", "bootstrap", "map"):
        yield recon("small", small, method, **LABELS)
        yield recon("large", slice_, method, **LABELS)
    for method in ("mh-paper", "map-paper"):
        yield recon("small", small, method, prior="membrane-paper", **LABELS)
    for method in ("ml", "mlem", "osem", "fbp"):
        yield recon("small", small, method)
    yield recon("large", slice_, "ml")
    yield recon("large", slice_, "mlem", partial(peers.sparse_mlem, 200), iterations=200)
    stir = partial(peers.stir, "OSEM epoch", 4)
    yield recon("large", volume, "osem", stir, iterations=4, subsets=peers.SUBSETS)
    yield recon("large", volume, "fbp")
    for size, scan, peer in (
        ("small", small, None),
        ("large", volume, partial(peers.stir, "forward", 1)),
    ):
        yield Job("project", size, scan, ("activity.nii.gz",), {"like": "prompts.hs"}, peer)
    options = SINOGRAMS | LABELS | {"blood": "blood.tsv"}
    for size, scanner, counts, route in (
        ("small", "small", 2e6, "direct"),
        ("small", "small", 2e6, "frames"),
        ("large", "slice", 1e7, "direct"),
    ):
        scan = Counts(scanner, counts, static=False)
        yield Job(f"dynamic {route}", size, scan, ("prompts.hs",), options | {"route": route})


def participant(size, scans):
    return Job("bids participant", size, Study(scans), ("study", "out", "participant"))


def group(size, scans):
    arguments, options = ("study", "results", "group"), {"overwrite": True}
    return Job("bids group", size, Study(scans, fitted=True), arguments, options)


def others():
    for size, scanner in (("small", "small"), ("large", "8-ring")):
        yield Job("simulate", size, Nothing(f"`{scanner}`, 32 frames"), (), {"scanner": scanner})
    for size, count in (("small", 10**6), ("large", 10**8)):
        yield Job("histogram", size, Events(count), ("scan.l.hdr",))
    for size, scan in (("small", Table()), ("large", Voxels())):
        yield Job("compare", size, Fits(scan), ("2tcm", "sbl"))
    for size, scans in (("small", 4), ("large", 26)):
        yield from (participant(size, scans), group(size, scans))
    yield Job("demo", "small", Nothing("`small`"), (), {"scanner": "small"})


def growth():
    """What grows, and the job before and after it has grown tenfold."""
    table, image = Table(), Voxels()
    for name, usual, more in (
        ("Voxels", image, {"count": 10**7}),
        ("An image's frames", replace(image, count=200_000), {"frames": 320}),
        ("A table's frames", table, {"frames": 320}),
        ("Blood samples", table, {"samples": 54_000}),
        ("Regions", table, {"count": 1000}),
    ):
        yield name, fit("growth", usual), fit("growth", replace(usual, **more))
    yield "Scans", participant("growth", 4), participant("growth", 40)
    yield "Scans", group("growth", 4), group("growth", 40)


JOBS = [*fits(), *reconstructions(), *others(), fit("huge", Voxels(20_000_000))]
