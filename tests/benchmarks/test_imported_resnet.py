from benchmarks import imported_resnet
from jarilo.units import BatchNorm


def test_one_import_has_its_batch_norm_and_each_step_is_timed():
    kept, folded = (imported_resnet.imported("odd_channels", folded=x) for x in (False, True))
    assert (len(kept.units_of(BatchNorm)), len(folded.units_of(BatchNorm))) == (1, 0)
    assert len(imported_resnet.step_times(folded, "odd_channels", "numpy", 2)) == 2
