"""Nets of packed tokens, against PyTorch on each sequence alone."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from jarilo import JariloError, StandardWorkflow, check_layer, load, units
from jarilo.data import Dataset, Split
from jarilo.errors import DivergenceError
from tests.workflows.nets import QUIET, level

LENGTHS = [9, 1, 4, 7, 0, 9, 2]
IDS = np.random.default_rng(0).integers(0, 11, (7, 9))
IDS[np.arange(9) >= np.c_[LENGTHS]] = -1
LABELS = np.arange(7) % 3
RUN = {"optimizer": "sgd", "lr": 0.1, "momentum": 0, "weights_decay": 0, "schedule": level}


def start(**settings):
    wf = StandardWorkflow(input_shape=9, input_dtype="int32", **QUIET | settings)
    return wf, units.TokenEmbedding(wf, n_ids=11, outputs=12, name="words")(wf.input)


def transformer(pooling="mean", dropout=0.0, **settings):
    wf, x = start(**settings)

    def dense(x, outputs, name, **more):
        return units.All2All(wf, outputs=outputs, name=name, **more)(x)

    x = units.Positions(wf, n_positions=11, offset=2, n_types=2, name="places")(x)
    y = units.RMSNorm(wf, name="rms")(units.Dropout(wf, ratio=dropout)(x) if dropout else x)
    parts = dense(y, 12, "q"), dense(y, 4, "k"), dense(y, 4, "v")
    y = units.Attention(wf, heads=3, causal=True, rotary=50, dropout=dropout)(*parts)
    x = units.Add(wf)(x, dense(y, 12, "o"))
    y = units.SwiGLU(wf)(dense(x, 5, "gate"), dense(x, 5, "up", activation="gelu"))
    x = units.LayerNorm(wf, name="norm")(units.Add(wf)(x, dense(y, 12, "down")))
    if pooling:
        dense(units.TokenPooling(wf, kind=pooling)(x), 3, "head")
    else:
        units.Unpack(wf)(dense(x, 3, "head"))
    return wf


def twin(p, ids, pooling):
    def dense(x, name):
        return functional.linear(x, p[f"{name}.weights"], p[f"{name}.bias"])

    def heads(x):
        return x.unflatten(1, (-1, 4)).transpose(0, 1)

    def turned(x):
        angles = torch.arange(len(ids))[:, None] * 50.0 ** -torch.tensor([0, 0.5]).double()
        pairs = torch.complex(x[..., :2], x[..., 2:]) * torch.polar(torch.ones_like(angles), angles)
        return torch.cat([pairs.real, pairs.imag], -1)

    if not len(ids):
        return dense(torch.zeros(12).double(), "head") if pooling else torch.zeros(0, 3).double()
    x = p["words.weights"][ids] + p["places.weights"][2 : 2 + len(ids)] + p["places.types"][0]
    y = functional.rms_norm(x, [12], p["rms.scale"], 1e-5)
    q, k, v = (heads(dense(y, name)) for name in "qkv")
    y = functional.scaled_dot_product_attention(
        turned(q), turned(k), v, is_causal=True, enable_gqa=True
    )
    x = x + dense(y.transpose(0, 1).flatten(1), "o")
    x = x + dense(functional.silu(dense(x, "gate")) * functional.gelu(dense(x, "up")), "down")
    x = functional.layer_norm(x, [12], p["norm.scale"], p["norm.shift"])
    return dense({"mean": x.mean(0), "first": x[0], "last": x[-1], None: x}[pooling], "head")


def weights_of(wf):
    return {name: array.numpy() for name, array in wf.model.parameters().items()}


@pytest.mark.parametrize("pooling", ["mean", "first", "last", None])
def test_steps_agree_with_pytorch(pooling):
    loss = {} if pooling else {"ignore_label": -1}
    wf = transformer(pooling, dtype="float64", backend="numpy", **loss)
    wf.predict(IDS)
    p = {name: torch.tensor(x, requires_grad=True) for name, x in weights_of(wf).items()}
    labels = LABELS if pooling else np.where(IDS < 0, -1, IDS % 3)
    wf.fit(IDS, labels, steps=3, **RUN)

    optimizer = torch.optim.SGD(p.values(), 0.1)
    for _ in range(3):
        logits = torch.vstack([twin(p, ids[ids >= 0], pooling) for ids in IDS])
        optimizer.zero_grad()
        functional.cross_entropy(logits, torch.tensor(labels[labels >= 0])).backward()
        optimizer.step()
    for name, values in weights_of(wf).items():
        np.testing.assert_allclose(values, p[name].detach(), atol=1e-12, err_msg=name)


def test_one_recorded_step_serves_unlike_minibatches(kernel_device):
    ours, reference = (transformer(dropout=0.2, backend=x) for x in (kernel_device, "numpy"))
    ours.fit(IDS, LABELS, epochs=3, batch_size=4, accumulate=2, **RUN)
    reference.fit(IDS, LABELS, epochs=3, batch_size=4, **RUN)
    for name, values in weights_of(reference).items():
        np.testing.assert_allclose(weights_of(ours)[name], values, atol=2e-5, err_msg=name)
    np.testing.assert_allclose(ours.predict(IDS), reference.predict(IDS), atol=2e-5)


def test_padding_on_the_left_changes_nothing_also_in_a_saved_model(tmp_path):
    wf = transformer(backend="numpy")
    wf.fit(IDS, LABELS, steps=1)
    wf.save(tmp_path / "model.safetensors")
    left = np.array([np.roll(ids, 9 - length) for ids, length in zip(IDS, LENGTHS, strict=True)])
    again = load(tmp_path / "model.safetensors", backend="numpy")
    np.testing.assert_allclose(again.predict(left), wf.predict(IDS), atol=1e-6)
    hidden = again.predict(left, layer="norm")
    assert not hidden[left < 0].any()
    np.testing.assert_allclose(
        hidden[left >= 0], wf.predict(IDS, layer="norm")[IDS >= 0], atol=1e-6
    )


def test_products_and_joins_of_packed_tokens_train_as_those_of_padded_ones(kernel_device):
    def trained(early, late, backend):
        wf, x = start(ignore_label=-1, backend=backend)
        x = early(wf, x)
        gate, values = (units.All2All(wf, outputs=n, flatten=False)(x) for n in (1, 5))
        x = units.Concat(wf)(units.Multiply(wf)(gate, values), values)
        late(wf, units.All2All(wf, outputs=3, flatten=False)(x))
        wf.fit(IDS, np.where(IDS < 0, -1, IDS % 3), epochs=2, batch_size=4, **RUN)
        return weights_of(wf)

    ends = (lambda wf, x: x), (lambda wf, x: units.Unpack(wf)(x))
    packed, padded = trained(*ends, kernel_device), trained(*ends[::-1], "numpy")
    for name, values in padded.items():
        np.testing.assert_allclose(packed[name], values, atol=2e-5, err_msg=name)


class Gain(units.Elementwise):
    """Its gradient unit sums over the spare rows too."""

    force_numpy = True
    gain = units.parameter("scale", lambda layer: (1,), fill=1)

    def formula(self, x):
        return self.gain.mem * x


class GDGain(units.GradientUnit, of=Gain):
    force_numpy = True

    def rows(self, array):
        return array.mem

    def numpy_run(self):
        self.gradient_gain.assign([(self.rows(self.err_output) * self.rows(self.input)).sum()])
        if self.need_err_input:
            self.blend_err_input(self.err_output.mem * self.gain.mem)


class Centred(units.LayerNorm):
    def numpy_run(self):
        self.output.assign(self.input.mem - self.input.mem.mean(1, keepdims=True))


def test_a_layer_that_claims_packed_tokens_is_checked_on_them():
    class Claiming(Gain):
        packed = units.Packed.TOO

    with pytest.raises(JariloError, match="gradient_gain gives a slope of nan"):
        check_layer(Claiming, (4, 6, 5), backend="numpy")

    class GDMended(GDGain, of=Claiming):
        rows = GDGain.rows_of

    check_layer(Claiming, (4, 6, 5), backend="numpy")
    wf, x = start()
    assert Claiming(wf)(x).sequences is x.sequences


def test_a_divergence_is_not_blamed_on_spare_rows():
    class Fragile(units.Elementwise):
        def formula(self, x):
            return x

        def derivative(self, x):
            return np.inf

    wf, x = start(backend="numpy")
    units.All2All(wf, outputs=3)(units.TokenPooling(wf)(Fragile(wf)(x)))

    def leave_nan():
        units.TokenEmbedding.numpy_run(x)
        x.output.mem[-1, -1] = np.nan

    x.numpy_run = leave_nan
    with pytest.raises(DivergenceError, match="GDElementwise, in the backward pass"):
        wf.fit(IDS, LABELS, steps=2)


def test_the_default_rate_counts_the_tokens_that_have_labels():
    def rate(pooling, labels, **loss):
        wf = transformer(pooling, backend="numpy", **loss)
        wf.build(Dataset(Split(np.tile(IDS, (100, 1)), np.concatenate([labels] * 100))), epochs=50)
        return wf.settings.rate

    assert rate("mean", LABELS) == pytest.approx(0.0003 * 700**0.5, rel=0.03)
    each = np.where(IDS < 0, -1, IDS % 3)
    assert rate(None, each, ignore_label=-1) == pytest.approx(0.0003 * 3200**0.5, rel=0.03)


def attention(wf, x, *widths, **settings):
    parts = [units.All2All(wf, outputs=width)(x) for width in widths]
    return units.Attention(wf, **settings)(*parts)


def by_hand(wf):
    return units.TokenEmbedding(wf, n_ids=11, outputs=2).link_attrs(wf.input, ("input", "output"))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda wf, x: units.BatchNorm(wf)(x), "takes no packed tokens"),
        (lambda wf, x: units.Flatten(wf)(x), "takes no packed tokens"),
        (lambda wf, x: units.Reshape(wf, shape=(12, 9))(x), "takes no packed tokens"),
        (lambda wf, x: units.Concat(wf, axis=1)(x, x), "only along their last axis"),
        (lambda wf, x: Centred(wf)(x), "its own numpy_run, and is given packed tokens"),
        (lambda wf, x: Gain(wf)(x), "its own gradient_unit, and is given packed tokens"),
        (lambda wf, x: by_hand(wf).prepare(), "not wired by hand"),
        (lambda wf, x: units.Add(wf)(x, units.Unpack(wf)(x)), "tokens of one TokenEmbedding"),
        (lambda wf, x: units.Unpack(wf)(units.Unpack(wf)(x)), "begin the net with a TokenEmb"),
        (lambda wf, x: units.Positions(wf, n_positions=8)(x), "8 positions, but sequences of 9"),
        (lambda wf, x: attention(wf, x, 12, 12, heads=3), "queries, keys and values"),
        (lambda wf, x: attention(wf, x, 12, 12, 12, heads=5), "5 heads cannot share"),
        (lambda wf, x: attention(wf, x, 12, 8, 8, heads=3), "divides the queries' 3"),
        (lambda wf, x: attention(wf, x, 9, 9, 9, heads=3, rotary=9), "a head has 3 values"),
        (lambda wf, x: wf.fit(IDS, IDS.clip(0)), "follow words with a TokenPooling"),
        (lambda wf, x: wf.predict(IDS - 1), "ids from -1 to 10, but is given -2"),
    ],
)
def test_what_does_not_fit_is_refused(build, message):
    with pytest.raises(JariloError, match=message):
        build(*start(backend="numpy"))
