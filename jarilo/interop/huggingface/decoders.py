"""GPT-2 and Llama, in which a token sees no later one."""

from dataclasses import replace
from functools import partial

from jarilo import units
from jarilo.interop.huggingface.builder import Builder, Family
from jarilo.interop.huggingface.config import Config
from jarilo.units import Layer


def _gpt2(net: Builder, config: Config) -> Layer:
    config.only("scale_attn_weights", True)
    config.refuse("scale_attn_by_inverse_layer_idx")
    width, positions = config.integer("n_embd"), config.integer("n_positions", 1024)
    epsilon, dropout = config.positive("layer_norm_epsilon", 1e-5), config.ratio("resid_pdrop", 0.1)
    inner = config.integer("n_inner", 4 * width)
    activation = config.activation("activation_function", "gelu_new")
    x = net.words("wte", config.integer("vocab_size"), width, positions)
    x = net.dropout(net.positions("wpe", x, n_positions=positions), config.ratio("embd_pdrop", 0.1))
    for index in config.blocks("n_layer"):
        block = f"h.{index}."
        y = net.attention(
            net.joined(block + "attn.c_attn", net.norm(block + "ln_1", x, epsilon), width, 3),
            heads=config.integer("n_head"),
            dropout=config.ratio("attn_pdrop", 0.1),
            causal=True,
        )
        x = net.residual(x, net.dense(block + "attn.c_proj", y, width), dropout)
        y = net.norm(block + "ln_2", x, epsilon)
        y = net.dense(block + "mlp.c_fc", y, inner, activation=activation)
        x = net.residual(x, net.dense(block + "mlp.c_proj", y, width), dropout)
    return net.norm("ln_f", x, epsilon)


def _llama(net: Builder, config: Config) -> Layer:
    config.only("hidden_act", "silu", "swish")
    width, inner = config.integer("hidden_size"), config.integer("intermediate_size")
    heads = config.integer("num_attention_heads")
    shared = config.integer("num_key_value_heads", heads)
    each = config.integer("head_dim", width // heads)
    widths = {"q": heads * each, "k": shared * each, "v": shared * each}
    norm = partial(net.norm, epsilon=config.positive("rms_norm_eps", 1e-6), kind=units.RMSNorm)
    project = partial(net.dense, bias=config.switch("attention_bias", False))
    dense = partial(net.dense, bias=config.switch("mlp_bias", False))
    positions = config.integer("max_position_embeddings", 2048)
    x = net.words("embed_tokens", config.integer("vocab_size"), width, positions)
    for index in config.blocks("num_hidden_layers"):
        block = f"layers.{index}."
        y = norm(block + "input_layernorm", x)
        y = net.attention(
            [project(f"{block}self_attn.{part}_proj", y, size) for part, size in widths.items()],
            heads=heads,
            dropout=config.ratio("attention_dropout", 0),
            causal=True,
            rotary=_rotary_base(config),
        )
        x = net.residual(x, project(block + "self_attn.o_proj", y, width))
        y = norm(block + "post_attention_layernorm", x)
        gate, up = (dense(f"{block}mlp.{part}_proj", y, inner) for part in ("gate", "up"))
        y = units.SwiGLU(net.workflow)(gate, up)
        x = net.residual(x, dense(block + "mlp.down_proj", y, width))
    return norm("norm", x)


def _rotary_base(config: Config) -> float:
    """transformers 5 keeps in `rope_parameters` what 4 has at the top and in `rope_scaling`."""
    config.refuse("rope_interleaved")
    config.only("partial_rotary_factor", 1)
    base = config.positive("rope_theta", 10000)
    for part in map(config.part, ("rope_parameters", "rope_scaling")):
        part.only("rope_type", "default")
        part.only("type", "default")
        part.only("partial_rotary_factor", 1)
        base = part.positive("rope_theta", base)
        part.refuse(*part.unread())
    return base


def _classifier(net: Builder, config: Config, x: Layer, outputs: int) -> Layer:
    return net.dense("score", net.token(x, "last"), outputs, bias=False)


def _causal(net: Builder, config: Config, x: Layer, *, tied: bool) -> Layer:
    return net.vocabulary("lm_head", x, tied=config.switch("tie_word_embeddings", tied), bias=False)


LLAMA = Family(
    stem="Llama",
    prefix="model",
    body=_llama,
    classifier=_classifier,
    classifier_modules=("score",),
    scores="score",
    language="causal",
    language_head=partial(_causal, tied=False),
    language_class="ForCausalLM",
    lora_targets=("q_proj", "v_proj"),
    heads=("score", "lm_head", "classifier", "qa_outputs", "multiple_choice_head"),
)
GPT2 = replace(
    LLAMA,
    stem="GPT2",
    prefix="transformer",
    body=_gpt2,
    language_head=partial(_causal, tied=True),
    language_class="LMHeadModel",
    lora_targets=("c_attn",),
    has_conv1d=True,
)
