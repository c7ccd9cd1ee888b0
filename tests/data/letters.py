"""A tokenizer with a token for each character, so that tests can spell ids out."""

import string

import tokenizers

from jarilo.data import Tokenizer

TOKENS = ["<s>", "</s>", "<unk>", *string.ascii_letters, *string.digits, *' .,:"\n']
TEMPLATE = """\
{% for m in messages %}
<s>{{ m.role }}:{{ m.content }}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}<s>assistant:{% endif %}"""


def backend(framed):
    made = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({x: n for n, x in enumerate(TOKENS)}, "<unk>")
    )
    made.pre_tokenizer = tokenizers.pre_tokenizers.FixedLength(1)
    made.decoder = tokenizers.decoders.Fuse()
    made.add_special_tokens(TOKENS[:3])
    if framed:
        made.post_processor = tokenizers.processors.TemplateProcessing(
            "<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)]
        )
    return made


def letters(framed=True, template=TEMPLATE, **settings):
    config = {"eos_token": "</s>", "chat_template": template}
    return Tokenizer(backend(framed).to_str(), config, **settings)


def spelt(rows):
    """Each row of ids as a text, with _ for -1 except at its end."""
    return ["".join(TOKENS[x] if x >= 0 else "_" for x in row).rstrip("_") for row in rows[:]]
