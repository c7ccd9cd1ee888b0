"""Ways to build and run Encoders."""

import numpy as np

from jarilo.compression import tensor_encoding as te

X = np.random.default_rng(0).standard_normal((3, 5, 8)).astype(np.float32)


def chain(*stages):
    root = node = te.EncoderComposer(stages[0])
    for stage in stages[1:]:
        node = node.add_child(stage, node.stage.compressible_tensors_keys[-1])
    return root.make()


def round_trip(encoder, x):
    encoding, decoding = encoder.get_params(encoder.initial_state(x.shape))
    encoded, _, shapes = encoder.encode(x, encoding)
    return encoded, encoder.decode(encoded, decoding, shapes)


def added(parts):
    if isinstance(parts[0], dict):
        return {key: added([part[key] for part in parts]) for key in parts[0]}
    return sum(parts)


def gathered(encoder, tensors, state=None):
    encoding, before, after = encoder.get_params(state)
    messages, updates = zip(*(encoder.encode(x, encoding) for x in tensors), strict=True)
    total = added([encoder.decode_before_sum(message, before) for message in messages])
    modes = encoder.state_update_aggregation_modes
    merged = [mode.merge(own) for mode, *own in zip(modes, *updates, strict=True)]
    return encoder.decode_after_sum(total, after, len(tensors)), encoder.update_state(state, merged)
