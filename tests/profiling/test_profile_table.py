from jarilo.profiling import Profile
from jarilo.profiling.figures import KernelCost, Peaks, Phase, UnitCost, Worker

TABLE = """\
Training step (mean of 7)      ms   share  GFLOP/s  of peak  GB/s  of peak
Loader                      1.000   10.0%
  gather                    0.500    5.0%
  on the host               0.500    5.0%
Conv                        8.000   80.0%     50.0      50%
  Forward 8x8 by direct     5.000   50.0%     80.0      80%
    pack                    1.000   10.0%                     5.0      50%
    multiply x2             4.000   40.0%                     1.0      10%
  pool                      3.000   30.0%                     2.0      20%
1 more                      0.010    0.1%
between launches            0.990    9.9%
All                        10.000  100.0%     40.0      40%
"""


def table_of(units):
    phase = Phase("training", 7, True, 0.99, units)
    return str(Profile([Worker("ocl (X)", "float32", Peaks(100, 10), [phase])]))


def test_the_table():
    product = "Forward 8x8 by direct"
    kernels = [
        KernelCost("pack", "", product, 1, 1.0, 5e6, 0.5e8),
        KernelCost("multiply", "", product, 2, 4.0, 4e6, 1.5e8),
        KernelCost("pool", "", None, 1, 3.0, 6e6),
    ]
    units = [
        UnitCost("Loader", "Loader", 0.5, kernels=[KernelCost("gather", "", None, 1, 0.5, 1e9)]),
        UnitCost("Conv", "Conv", kernels=kernels),
        UnitCost("Decision", "Decision", 0.01),
    ]
    assert TABLE in table_of(units)


def test_a_deep_net_gets_sums_for_each_kind():
    lines = table_of([UnitCost(f"Conv#{i}", "Conv", 0.5) for i in range(30)]).splitlines()
    assert ["30", "of", "Conv", "15.000"] in [line.split()[:4] for line in lines]
