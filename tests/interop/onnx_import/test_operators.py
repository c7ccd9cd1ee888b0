"""Each operator's form against onnxruntime, in files that are written by hand."""

import onnx
import pytest

from jarilo import JariloError, from_onnx
from jarilo.interop.onnx_import.forms import FORMS
from tests.interop.onnx_import.files import imported, kinds, written

IMAGE, SIGNAL, ROW = "float[N,4,7,6] x", "float[N,4,9] x", "float[N,6] x"
K = {"k": (4, 4, 3, 2), "b": (4,)}
LAST = 2**63 - 1


def case(source, body, layers=None, opset=17, **constants):
    return pytest.param(f"{source} => y {{{body}}}", layers, opset, constants, id=body[:60])


def after_conv(body, layers=None, opset=17, **constants):
    """`h` is an image that a layer holds with its channels last."""
    layers = layers and f"Permute {layers}"
    return case(IMAGE, f"h = Conv(x, one) {body}", layers, opset, one=(4, 4, 1, 1), **constants)


# fmt: off
CASES = [
    case(IMAGE, "y = Conv<pads=[0,1,2,0], strides=[2,1], dilations=[1,2]>(x, k, b)", **K),
    case(IMAGE, 'y = Conv<auto_pad="SAME_UPPER", strides=[2,1]>(x, k)', **K),
    case(IMAGE, 'y = Conv<auto_pad="SAME_LOWER", group=2>(x, k)', k=(6, 2, 4, 2)),
    case(SIGNAL, 'y = Conv<auto_pad="VALID", group=4, strides=[2]>(x, k)', k=(8, 1, 3)),
    case(IMAGE, "y = ConvTranspose<strides=[2,3], pads=[1,0,0,1], output_padding=[1,2]>(x, k, b)",
         **K),
    case(IMAGE, 'y = ConvTranspose<strides=[2,1], auto_pad="SAME_UPPER">(x, k)', **K),
    case(IMAGE, 'y = ConvTranspose<strides=[2,1], auto_pad="SAME_LOWER">(x, k)', **K),
    case(IMAGE, "y = ConvTranspose<strides=[2,2], output_shape=[14,11]>(x, k)", **K),
    case(SIGNAL, "y = ConvTranspose<strides=[2], pads=[1,2]>(x, k)", k=(4, 3, 4)),
    case(IMAGE, "y = MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[1,0,0,1], ceil_mode=1>(x)"),
    case(SIGNAL, 'y = MaxPool<kernel_shape=[4], strides=[2], auto_pad="SAME_UPPER">(x)'),
    case(IMAGE, "y = AveragePool<kernel_shape=[3,2], pads=[1,1,1,0]>(x)"),
    case(IMAGE, "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1, "
                "count_include_pad=1>(x)", opset=19),
    after_conv("p = GlobalAveragePool(h) y = Flatten(p)", "Conv GlobalAvgPooling"),
    case(SIGNAL, "y = GlobalMaxPool(x)"),
    after_conv("y = ReduceMean<keepdims=0>(h, a)", "Conv GlobalAvgPooling", 18, a=[-1, -2]),
    after_conv("y = ReduceMax<axes=[1]>(h)"),
    after_conv("y = ReduceSum<keepdims=0>(h, a)", a=[2]),
    case(SIGNAL, "y = ReduceMean<axes=[1], keepdims=0>(x)", "GlobalAvgPooling"),
    after_conv("y = Resize(h, , s)", "Conv Upsample Permute", s=[1.0, 1, 2, 3]),
    after_conv('y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">'
               "(h, , , s)", None, s=[2, 4, 9, 5]),
    after_conv('y = Resize<mode="linear", axes=[3,2]>(h, , , s)', None, 18, s=[13, 4]),
    case(SIGNAL, 'y = Resize<mode="linear", coordinate_transformation_mode="align_corners">'
                 "(x, , s)", s=[1.0, 1, 2]),
    case(IMAGE, "y = Upsample(x, s)", opset=9, s=[1.0, 1, 2, 2]),
    after_conv("y = Pad(h, p)", "Conv Pad Permute", p=[0, 0, 1, 2, 0, 0, 3, 0]),
    after_conv("y = Pad(h, p, , a)", None, 18, p=[1, 2], a=[1]),
    case(SIGNAL, "y = Pad<pads=[0,0,2,0,0,1]>(x)", opset=10),

    case(ROW, "y = Gemm<alpha=0.5, beta=2.0>(x, w, b)", "All2All", w=(6, 3), b=(1, 3)),
    case(ROW, "h = MatMul(x, w) s = Add(b, h) y = Relu(s)", "All2All:relu", w=(6, 3), b=(3,)),
    case(ROW, "h = MatMul(x, w) y = Add(h, b)", "All2All", w=(6, 1), b=(1,)),
    after_conv("f = Flatten(h) d = Dropout(f) y = Gemm<transB=1>(d, w)", "Conv Dropout All2All",
               w=(3, 168)),
    after_conv("y = MatMul(h, w)", w=(6, 5)),
    case(SIGNAL, "r = Reshape(x, rows) h = MatMul(r, w) y = Reshape(h, back)", "All2All",
         w=(9, 5), rows=[-1, 9], back=[-1, 4, 5]),
    case("int64[N,3] x", "y = Gather(t, x)", "Embedding", t=(5, 7)),
    case("int64[N] x", "i = Cast<to=6>(x) e = Gather(t, i) y = MatMul(e, w)", t=(5, 7), w=(7, 2)),
    case("uint8[N,6] x", "f = Cast<to=1>(x) y = Div(f, d)", "Affine", d=255.0),
    after_conv("n = BatchNormalization<epsilon=0.1>(h, s, b, m, v) y = Relu(n)",
               "Conv BatchNorm:relu Permute", **dict.fromkeys("sbmv", (4,))),
    case(SIGNAL, "y = LayerNormalization(x, s, b)", "LayerNorm", s=(9,), b=(9,)),
    after_conv("y = LayerNormalization<axis=2, epsilon=0.1>(h, s)", s=(7, 6)),
    after_conv("y = LRN<size=3, alpha=0.5, bias=2.0>(h)"),
    after_conv("s = Softmax<axis=2>(h) y = Neg(s)"),
    after_conv("y = Softmax(h)", None, 11),
    case(ROW, "y = LogSoftmax(x)"),

    *(case(ROW, f"y = {name}(x)", opset=24)
      for name in ("Tanh", "Sigmoid", "Softplus", "Asinh", "Mish", "HardSwish", "Swish", "Elu",
                   "HardSigmoid", "LeakyRelu", "LeakyRelu<alpha=0.3>", "Gelu", "Identity",
                   'Gelu<approximate="tanh">')),
    case(ROW, "y = Clip(x, low, high)", "Activation:relu6", low=0.0, high=6.0),
    case(ROW, "y = Clip(x, , high)", "Clip", high=1.0),
    case(ROW, "y = Clip<min=-1.0>(x)", "Clip", 10),
    case(ROW, "c = CastLike(low, x) h = Max(c, x) y = Min(h, high)", low=-1, high=1.0),
    after_conv("y = PRelu(h, s)", s=(4, 1, 1)),
    after_conv("m = Mul(h, s) a = Add(m, b) y = Tanh(a)", "Conv Scale:tanh Permute",
               s=(4, 1, 1), b=(1, 4, 1, 1)),
    after_conv("y = Sub(b, h)", b=(7, 6)),
    after_conv("s = Sub(h, x) y = Pow(s, two)", two=2.0),
    after_conv("y = Sum(x, h, h)", "Conv Add Permute"),
    after_conv("r = Relu(h) y = Add(r, h)", "Conv Activation:relu Add Permute"),
    after_conv("p = GlobalMaxPool(h) s = Shape(h) e = Expand(p, s) y = Mul(e, h)"),
    after_conv("p = ReduceMean<axes=[1]>(h) y = Mul(h, p)"),
    after_conv("p = GlobalMaxPool(h) y = Add(x, p)"),
    after_conv("p = ReduceMean<axes=[1]>(h) y = Mul(p, s)", s=(3, 1, 1)),
    case(ROW, "h = MatMul(x, w) s = Squeeze(h, a) y = Sigmoid(s)", "All2All", w=(6, 1), a=[1]),

    after_conv("y = Concat<axis=1>(x, h)", "Conv Concat Permute"),
    after_conv("y = Concat<axis=-1>(h, x, h)"),
    after_conv("r = Reshape(h, s) t = Transpose<perm=[0,2,1,3,4]>(r) u = Reshape(t, back) "
               "y = Conv(u, one)", s=[0, 2, 2, 7, 6], back=[0, 4, 7, 6]),
    after_conv("u = Unsqueeze(h, a) t = Transpose<perm=[0,2,3,1,4]>(u) y = Squeeze(t, b)",
               a=[2], b=[1]),
    after_conv("y = DepthToSpace<blocksize=2>(h)"),
    case("float[N,8,2,3] x", 'y = DepthToSpace<blocksize=2, mode="CRD">(x)'),
    after_conv("y = Slice(h, s, e, a)", s=[1, -5, 0], e=[LAST, -1, 3], a=[1, 2, 3]),
    after_conv("p, q, r = Split<axis=1>(h, s) y = Mul(p, r)", s=[1, 2, 1]),
    case(SIGNAL, "y = Gather<axis=1>(x, i)", i=-1),

    # Runs of nodes that are one layer
    after_conv("s = Sigmoid(h) y = Mul(s, h)", "Conv:silu Permute"),
    case(ROW, "d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)",
         "Activation:gelu", root=2**0.5, one=1.0, half=0.5),
    case(ROW, "a = Add(x, three) c = Clip(a, zero, six) m = Mul(x, c) y = Div(m, six)",
         "Activation:hard_swish", three=3.0, zero=0.0, six=6.0),
    case(ROW, "s = Sigmoid(x) c = Min(x, far) y = Mul(s, c)", "Activation:sigmoid Clip Multiply",
         far=1000.0),
    after_conv("m = ReduceMean<axes=[1]>(h) d = Sub(h, m) p = Pow(d, two) "
               "q = ReduceMean<axes=[1]>(p) a = Add(q, eps) r = Sqrt(a) n = Div(d, r) "
               "g = Mul(n, s) y = Add(g, b)",
               "Conv LayerNorm Permute", two=2.0, eps=1e-6, s=(4, 1, 1), b=(4, 1, 1)),
    case(SIGNAL, "m = ReduceMean<axes=[2]>(x) d = Sub(x, m) p = Mul(d, d) "
         "q = ReduceMean<axes=[2]>(p) a = Add(q, eps) r = Sqrt(a) i = Reciprocal(r) g = Mul(i, s) "
         "n = Neg(m) o = Mul(n, g) t = Add(o, b) u = Mul(x, g) y = Add(u, t)",
         "LayerNorm", eps=1e-3, s=(9,), b=(9,)),
    case(ROW, "n = IsNaN(x) f = Where(n, c, x) y = Sub(f, c)", "Affine", c=2.0),
    # Constants
    after_conv("s = Shape(h) n = Gather(s, first) t = Concat<axis=0>(n, rest) f = Reshape(h, t) "
               "u = Transpose(w) y = MatMul(f, u)", "Conv All2All",
               first=[0], rest=[-1], w=(3, 168)),
    case(ROW, "y = If<then_branch=a () => (p) {p = Relu(x)}, "
              "else_branch=b () => (q) {q = Tanh(x)}>(c)", "Activation:tanh", c=False),
    # As Keras writes UpSampling, Embedding and poolings with the padding "same" through PyTorch
    after_conv("u = Unsqueeze(h, a) e = Expand(u, s) y = Reshape(e, r)",
               a=[3, 5], s=[2, 1, 3], r=[0, 4, 14, 18]),
    case("int64[N,3] x", "l = Less(x, z) a = Add(x, n) i = Where(l, a, x) y = Gather(t, i)",
         "Embedding", z=0, n=5, t=(5, 7)),
    case(IMAGE, 'e = Pad<mode="edge">(x, p) y = MaxPool<kernel_shape=[3,3], strides=[2,2]>(e)',
         "Permute MaxPooling Permute", p=[0, 0, 1, 0, 0, 0, 2, 1]),
    case(SIGNAL, "e = Pad(x, p, low) y = MaxPool<kernel_shape=[2]>(e)",
         p=[0, 0, 1, 0, 0, 0], low=-float("inf")),
    case(SIGNAL, "s = Shape(x) o = ConstantOfShape<value=float[1]{1}>(s) e = Pad(x, p) "
         "f = Pad(o, p) a = AveragePool<kernel_shape=[2]>(e) n = AveragePool<kernel_shape=[2]>(f) "
         "y = Div(a, n)", p=[0, 0, 0, 0, 0, 1]),
    # As tf2onnx writes a net of Keras
    case("float[N,7,6,4] x", "t = Transpose<perm=[0,3,1,2]>(x) c = Conv(t, k) "
         "u = Transpose<perm=[0,2,3,1]>(c) a = Add(u, b) r = Relu(a) "
         "v = Transpose<perm=[0,3,1,2]>(r) p = MaxPool<kernel_shape=[2,2]>(v) "
         "q = Transpose<perm=[0,2,3,1]>(p) f = Reshape(q, flat) "
         "m = MatMul(f, w) l = Add(m, o) y = Softmax(l)", "Conv:relu MaxPooling All2All",
         **K, flat=[-1, 64], w=(64, 3), o=(3,)),
]
REFUSED = [
    case(ROW, "e = Erf(x) y = Sin(e)", "lacks the operators Erf, Sin"),
    case(ROW, "y = com.other.Relu(x)", "lacks the operator com.other.Relu"),
    case(ROW, "y = NonZero(x)", "NonZero whose result has no fixed shape"),
    case(ROW, "r = RandomNormal<shape=[6]>() y = Add(x, r)", "lacks the operator RandomNormal"),
    case(ROW, "y = Relu<gain=2.0>(x)", "Relu node 'y'.*gain"),
    case(ROW, "y = Swish<alpha=2.0>(x)", "lacks the attribute alpha", 24),
    case(ROW, "y = Elu<alpha=2.0>(x)", "lacks alpha=2.0"),
    case(ROW, "y = Div(x, x)", "Div unless its first input alone"),
    case(ROW, "y = Softmax<axis=0>(x)", "across the samples"),
    case(ROW, "y = ReduceMean(x)", "depends on the batch's size|across the samples"),
    case("float[1,6] x", "y = Transpose(x)", "transposing the batch axis"),
    case("float[3,6] x", "y = Add(x, b)", "across the samples", b=(3, 6)),
    case(ROW, "s = Shape<end=1>(x) n = Cast<to=1>(s) y = Div(x, n)", "depends on the batch's size"),
    case(ROW, "i = Cast<to=7>(x) y = Cast<to=1>(i)", "Cast node 'i'.*integers"),
    case(ROW, "l = LogSoftmax(x) y = Neg(l)", "LogSoftmax other than an output's"),
    case(ROW, "y = MatMul(x, w)", "MatMul node 'y': onnx refuses", w=(5, 3)),
    case(ROW, "y = MatMul(x, w)", "weights must be finite", w=[[float("nan")]] * 6),
    case(ROW, "y = Relu(z)", "reads z, which nothing"),
    case(ROW, "y = Relu(w)", "output y does not depend", w=(3,)),
    case(IMAGE, "y = MaxPool<kernel_shape=[2,2], dilations=[2,1]>(x)", r"dilations=\[2, 1\]"),
    case(IMAGE, "p, i = MaxPool<kernel_shape=[2,2]>(x) y = Cast<to=1>(i)", "further output i"),
    case(IMAGE, "y = ConvTranspose<group=2>(x, k)", "group=2", **K),
    case(IMAGE, 'y = Pad<mode="reflect">(x, p)', "mode='reflect'", p=[0, 0, 1, 1] * 2),
    case(IMAGE, "y = Pad(x, p, one)", "constant_value=1.0", p=[0, 0, 1, 1] * 2, one=1.0),
    case(IMAGE, 'y = Resize<mode="cubic">(x, , s)', "mode='cubic'", s=[1.0, 1, 2, 2]),
    case(IMAGE, 'y = Resize<mode="linear">(x, , s)', "resizing by 1.5", s=[1.0, 1, 1.5, 1]),
    case(IMAGE, 'y = Resize<nearest_mode="ceil">(x, , s)', "nearest_mode=ceil", s=[1.0, 1, 1, 2]),
    case(IMAGE, "y = Slice(x, s, e, s, s)", "steps=2", s=[2], e=[6]),
    case(IMAGE, "y = Upsample<scales=[1.0,1.0,1.7,1.0]>(x)", "resizing by 1.7", 7),
    case("float[1,6] x", "y = Expand(x, s)", "across the samples", s=[3, 6]),
    case(SIGNAL, 'e = Pad<mode="edge">(x, p) y = MaxPool<kernel_shape=[2]>(e)', "mode='edge'",
         p=[0, 0, 2, 0, 0, 0]),
    case("int64[N,3] x", "l = Less(x, n) i = Where(l, n, x) y = Gather(t, i)", "Less, Where",
         n=2, t=(5, 7)),
    case(IMAGE, "y, p, q = BatchNormalization<training_mode=1>(x, b, b, b, v)", "training_mode=1",
         b=(4,), v=(4,)),
    case("float[N,1,3,3,3] x", "y = Conv(x, k)", "neither signals nor images", k=(1, 1, 2, 2, 2)),
]
# fmt: on


@pytest.mark.parametrize(("text", "layers", "opset", "constants"), CASES)
def test_it_predicts_as_onnxruntime_does(tmp_path, text, layers, opset, constants):
    is_sized = "(h, , , s)" in text and opset < 18  # Those sizes name the batch's.
    file = written(tmp_path, text.replace("[N,", "[2,") if is_sized else text, opset, **constants)
    workflow = imported(file)
    assert layers in (None, kinds(workflow))


@pytest.mark.parametrize(("text", "cause", "opset", "constants"), REFUSED)
def test_what_is_lacking_is_named(tmp_path, text, cause, opset, constants):
    file = written(tmp_path, text, opset, **constants)
    with pytest.raises(JariloError, match=rf"cannot import .*net\.onnx: .*({cause})"):
        from_onnx(file)


def test_every_operator_has_a_case():
    texts = " ".join(x.values[0] for x in CASES)
    operators = filter(onnx.defs.has, FORMS)
    assert [x for x in operators if f"= {x}(" not in texts and f"= {x}<" not in texts] == []
