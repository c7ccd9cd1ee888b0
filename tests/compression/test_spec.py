import pytest

from jarilo.compression import Codec
from jarilo.compression.spec import parse
from jarilo.errors import JariloTypeError, JariloValueError


@pytest.mark.parametrize(
    ("spec", "canonical"),
    [
        ("identity()", "identity"),
        (" topk ( k = 1e-2 ) ", "topk(0.01)"),
        ("topk(1)|randk(1.)", "topk(1) | randk(1.0)"),
        ("randk(.5)\n| topk(+3)", "randk(0.5) | topk(3)"),
        ("topk(0.00001)", "topk(1e-05)"),
        (
            "split_small(1)[indices: pack_indices, non_zero_floats: sign]",
            "split_small(threshold=1.0) | sign",
        ),
        ("split_small[indices:difference]|sign", "split_small[indices: difference] | sign"),
        ("uniform(8) | identity | bitpack(8)", "uniform(8)"),
        ("dither(4, inf, identity)", "dither(4)"),
        ("dither(4, 2, natural)", "dither(4, p=2.0, norm=natural)"),
    ],
)
def test_a_spec_has_one_spelling(spec, canonical):
    assert parse(spec).spec == parse(canonical).spec == canonical


@pytest.mark.parametrize(
    ("spec", "column", "cause"),
    [
        ("", 1, "expected the name of a stage, not the end"),
        ("identity | tpok(1)", 12, "no stage tpok; did you mean topk?"),
        ("TOPK(1)", 1, "did you mean topk?"),
        ("zip", 1, "choose from adaptive_clip, "),
        ("topk", 1, "topk needs its argument k"),
        ("topk(1", 7, "expected , or ), not the end"),
        ("topk(", 6, "expected a number, not the end"),
        ("topk(1%)", 7, "expected , or ), not '%'"),
        ("topk(1) randk(1)", 9, "expected | or the end, not 'randk'"),
        ("topk(1) |", 10, "expected the name of a stage"),
        ("topk(1, 2)", 9, "topk takes only k"),
        ("identity(1)", 10, "identity takes no arguments"),
        ("topk(kk=1)", 6, "no argument kk; did you mean k?"),
        ("topk(1, k=2)", 9, "k is given twice"),
        ("topk(k=1, 2)", 11, "needs a name too"),
        ("topk(len('a'))", 6, "expected a number, not 'len'"),
        ("dither(4, norm=natrual)", 16, "did you mean natural?"),
        ("sign | topk(1)", 8, "sign leaves no values for topk to work on: put it last"),
        ("fp16 | topk(0.1)", 8, "as in topk(0.1) | fp16"),
        ("uniform(8) | bitpack(4)", 14, "cannot hold the 8 bits"),
        ("difference", 1, "difference takes integers, and gradients are floats"),
        ("split_small[indices: sign]", 1, "sign takes floats, and indices of split_small are"),
        ("split_small[indexes: sign]", 13, "no output indexes to pass on; did you mean indices?"),
        ("topk(1)[values: sign] | sign", 25, "values of topk is taken already"),
        ("topk(nan)", 6, "expected a number"),
        ("topk(\u0663)", 6, "expected a number"),
        ("|".join(["identity"] * 17), 145, "at most 16 stages"),
        *((f"randk({k})", 1, "k must be") for k in (0, 0.0, -1, 1.5, 2.0, "inf", "1e999", "true")),
    ],
)
def test_a_wrong_spec_is_refused_with_the_place_and_the_cause(spec, column, cause):
    with pytest.raises(JariloValueError) as caught:
        Codec(spec)
    assert f"column {column}: " in str(caught.value)
    assert cause in str(caught.value)


def test_a_spec_is_a_short_string():
    with pytest.raises(JariloTypeError, match="string"):
        Codec(None)
    with pytest.raises(JariloValueError, match="characters"):
        Codec(f"topk({'9' * 5000})")
