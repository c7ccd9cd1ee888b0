"""Hugging Face's checkpoints and PEFT's adapters, read and written without PyTorch."""

from jarilo.interop.huggingface.loading import read_model
from jarilo.interop.huggingface.lora import Lora

__all__ = ["Lora", "read_model"]
