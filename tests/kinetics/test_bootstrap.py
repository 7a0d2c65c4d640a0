import numpy as np
import pytest

from benchmarks.fit.tissues import tissue
from petbayes.core.threads import using_threads
from petbayes.kinetics.bootstrap import bootstrap
from petbayes.kinetics.methods import METHODS
from petbayes.kinetics.options import Options
from petbayes.kinetics.result import Status


def model(name, scan, **options):
    return METHODS[name].load()(scan.drive, scan.weights, Options(bootstrap=200, **options))


@pytest.mark.parametrize(
    ("name", "kind"),
    [("1tcm", "one tissue"), ("ma1", "one tissue"), ("sbl", "two tissues"), ("srtm", "reference")],
)
def test_errors_are_the_scatter_of_the_estimates(name, kind):
    scan = tissue(kind, 300, level=0.05, spread=1)
    fitter = model(name, scan, vb=0.04 if name == "ma1" else None)
    estimate = bootstrap(fitter, scan.curves).main
    assert estimate.value == pytest.approx(fitter.fit(scan.curves).main.value)
    assert estimate.sd.mean() == pytest.approx(estimate.value.std(), rel=0.2)
    assert 0.89 < np.mean((estimate.lo < scan.truth) & (scan.truth < estimate.hi)) < 0.99


def test_errors_follow_the_seed_and_not_the_threads_or_the_other_curves():
    scan = tissue("one tissue", 200)
    scan_with_hole = scan.curves.copy()
    scan_with_hole[0] = np.nan
    fitter = model("1tcm", scan)
    with using_threads(1):
        whole = bootstrap(fitter, scan.curves).main.sd
    with using_threads(2):
        holed = bootstrap(fitter, scan_with_hole[::-1])
    assert holed.main.sd[-2::-1] == pytest.approx(whole[1:])
    assert holed.status[-1] == Status.NOT_FINITE
    assert np.isnan(holed.main.sd[-1])
    assert bootstrap(model("1tcm", scan, seed=1), scan.curves[:1]).main.sd != whole[0]
