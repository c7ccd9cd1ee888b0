"""Jarilo's codecs as a communication hook of PyTorch's DistributedDataParallel.

    model.register_comm_hook(CodecState(net, "topk(0.01)"), codec_hook)

No other part of Jarilo imports this one, so PyTorch is needed only here.
"""

from jarilo.ddp.hook import CodecState, codec_hook

__all__ = ["CodecState", "codec_hook"]
