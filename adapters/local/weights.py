"""Loads a model, in the form that runs fastest on this machine."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.utils.tqdm import enable_progress_bars
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, TokenizersBackend

from nightforge.errors import BadInput


class PackedLinear(torch.nn.Module):
    """A linear layer that stores fp16 and computes in fp32. Decoding on a CPU waits on memory, so half is faster."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self.bias = None if linear.bias is None else linear.bias.detach().float()
        self._packed = torch.ops.quantized.linear_prepack_fp16(linear.weight.detach().float(), self.bias)

    @property
    def weight(self) -> torch.Tensor:
        """For the few architectures that read a layer's weight instead of calling it."""
        weight: torch.Tensor = torch.ops.quantized.linear_unpack_fp16(self._packed)[0]
        return weight

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = torch.ops.quantized.linear_dynamic_fp16(inputs, self._packed)
        return outputs


def can_pack() -> bool:
    """Whether this build of torch has fp16 kernels for this processor."""
    return torch.backends.quantized.engine in ("x86", "fbgemm") and hasattr(torch.ops.quantized, "linear_prepack_fp16")


def load(name: str) -> tuple[PreTrainedModel, TokenizersBackend]:
    """The model, ready to run, and its tokenizer. Raises `BadInput` when `name` is not a chat model."""
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    enable_progress_bars()  # Only a download is long enough to need one. It goes to stderr.
    tokenizer = _pretrained(AutoTokenizer, name)
    if not tokenizer.chat_template:
        raise BadInput(f"The local model {name} has no chat template. Use its chat or instruct version")
    read = partial(_pretrained, AutoModelForCausalLM, name, dtype="auto")
    if gpu := torch.accelerator.current_accelerator(check_available=True):
        return read().to(gpu), tokenizer
    # Under a mask, transformers would copy grouped keys and values at every step, which CPU kernels do not need.
    os.environ.setdefault("TRANSFORMERS_SDPA_FORCE_GQA", "1")
    if not can_pack():
        return read().float(), tokenizer
    # The checkpoint is mapped into memory, and what was read of it stays there until the model is dropped.
    # So every second layer comes from a first reading, which lowers the peak by half the checkpoint.
    packed = _packed(read(), slice(0, None, 2))
    gc.collect()
    model = read()
    for place, layer in (packed | _packed(model, slice(1, None, 2))).items():
        model.set_submodule(place, layer)
    return model.float(), tokenizer


def _packed(model: torch.nn.Module, share: slice) -> dict[str, PackedLinear]:
    """A share of the linear layers, converted a few at a time so that the model is never whole in fp32."""
    layers = [(place, layer) for place, layer in model.named_modules() if type(layer) is torch.nn.Linear][share]
    with ThreadPoolExecutor(min(torch.get_num_threads(), 4)) as threads:
        return dict(threads.map(lambda named: (named[0], PackedLinear(named[1])), layers))


def _pretrained(kind: Any, name: str, **options: Any) -> Any:
    """The hub is asked only for what is not on disk."""
    try:
        try:
            return kind.from_pretrained(name, trust_remote_code=False, local_files_only=True, **options)
        except OSError, ValueError:
            return kind.from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError, SafetensorError) as error:
        remedy = (
            "The folder needs a transformers chat model: config.json, the weights and the tokenizer"
            if Path(name).is_dir()
            else "Give a model's folder, or a hub id such as HuggingFaceTB/SmolLM2-360M-Instruct with the hub in reach"
        )
        cause = str(error).strip().partition("\n")[0].rstrip(". :")
        raise BadInput(f"Cannot load the local model {name}: {cause}. {remedy}") from error
