"""Runs many rows through a model at once, computing what they share only once.

The rows form a tree of tokens, laid out as a single sequence in which each token has a slot. The attention mask
lets a token see only its ancestors. So there is no padding, a shared prefix is stored once, and a row can join or
leave at any step.
"""

from typing import Any

import torch
from transformers import Cache, DynamicCache, PreTrainedModel
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from nightforge.adapters.local.prefixes import Prefix, PrefixCache
from nightforge.adapters.local.row import BatchRow

STEP_TOKENS = 256
"""The most tokens in one forward pass, which bounds its memory and the wait for a cancellation."""
CPU_SLOTS, GPU_SLOTS = 1536, 4096
"""No row joins a batch that holds this many slots beyond its longest row: attention scans them all."""


def tree_span(model: PreTrainedModel) -> float:
    """The longest row, in tokens, that this architecture can run in a tree."""
    kinds = {type(layer) for layer in DynamicCache(config=model.config).layers}
    if not model._supports_attention_backend or not kinds <= {DynamicLayer, DynamicSlidingWindowLayer}:
        return 0
    # Beyond any of these, a model masks or numbers its tokens in its own way.
    limits = ("sliding_window", "attention_chunk_size", "original_max_position_embeddings")
    return min(getattr(model.config.get_text_config(), limit, None) or torch.inf for limit in limits)


class _Layer(DynamicLayer):
    """One layer's keys and values, by slot."""

    def __init__(self, batch: TreeBatch) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._batch = batch
        self.states: list[torch.Tensor] = []

    def write(self, slots: torch.Tensor, states: list[torch.Tensor]) -> None:
        self.states = self.states or [state[:, :, :0] for state in states]
        if (missing := self._batch.size - self.states[0].shape[2]) > 0:
            self.states = [torch.nn.functional.pad(state, (0, 0, 0, missing + 128)) for state in self.states]
        for store, state in zip(self.states, states, strict=True):
            store.index_copy_(2, slots, state)

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        self.write(self._batch.feeding, [key_states, value_states])
        keys, values = self.states
        return keys[:, :, : self._batch.size], values[:, :, : self._batch.size]


class TreeBatch:
    """Rows that run together."""

    def __init__(self, model: PreTrainedModel, prefixes: PrefixCache) -> None:
        self._model = model
        self._prefixes = prefixes
        self._layers = [_Layer(self) for _ in DynamicCache(config=model.config).layers]
        self._paths: dict[BatchRow, list[int]] = {}
        self._children: dict[tuple[int, int], int] = {}
        self._computed: set[int] = set()
        self._free: list[int] = []
        self.size = 0
        self.feeding = self._tensor([])

    @property
    def has_room(self) -> bool:
        spare = CPU_SLOTS if self._model.device.type == "cpu" else GPU_SLOTS
        return self.size - len(self._free) < max(map(len, self._paths.values()), default=0) + spare

    def keep(self, rows: list[BatchRow]) -> None:
        """Free the slots that none of these rows needs."""
        if len(rows) == len(self._paths):
            return
        self._paths = {row: self._paths[row] for row in rows}
        live = {slot for path in self._paths.values() for slot in path}
        self._children = {edge: slot for edge, slot in self._children.items() if slot in live}
        self._computed &= live
        self.size = max(live, default=-1) + 1
        self._free = sorted(set(range(self.size)) - live, reverse=True)

    def add(self, row: BatchRow) -> None:
        # The last token is never shared, because the row needs its logits.
        head, path, parent = row.prompt[:-1], [], -1
        for token in head:
            if (parent, token) in self._children:
                row.reused += 1
            else:
                self._children[parent, token] = self._new_slot()
            parent = self._children[parent, token]
            path.append(parent)
        self._paths[row] = [*path, self._new_slot()]
        best = self._prefixes.closest(head)
        if best and (known := best.shared_with(head)) > row.reused:
            slots = path[row.reused : known]
            for layer, states in zip(self._layers, best.states, strict=True):
                if states:
                    layer.write(self._tensor(slots), [state[:, :, row.reused : known] for state in states])
            self._computed.update(slots)
            row.reused = known

    def step(self, rows: list[BatchRow]) -> dict[BatchRow, torch.Tensor]:
        """One forward pass. Returns the next token's logits for each row whose prompt has been read."""
        fed: list[tuple[int, int, list[int]]] = []
        ends: dict[BatchRow, int] = {}
        for row in rows:
            path, tokens = self._paths[row], row.prompt + row.written
            if len(path) < len(tokens):
                path.append(self._new_slot())
            due = [at for at, slot in enumerate(path) if slot not in self._computed][: STEP_TOKENS - len(fed)]
            fed += [(tokens[at], at, path) for at in due]
            self._computed.update(path[at] for at in due)
            if path[-1] in self._computed:
                ends[row] = len(fed) - 1
        mask = torch.full((len(fed), self.size), torch.finfo(self._model.dtype).min, dtype=self._model.dtype)
        for line, (_, at, path) in zip(mask, fed, strict=True):
            line[path[: at + 1]] = 0
        self.feeding = self._tensor([path[at] for _, at, path in fed])
        logits = self._model(
            input_ids=self._tensor([token for token, _, _ in fed])[None],
            position_ids=self._tensor([at for _, at, _ in fed])[None],
            attention_mask=mask[None, None].to(self._model.device),
            cache=Cache(layers=list(self._layers)),
            use_cache=True,
            logits_to_keep=self._tensor(list(ends.values()) or [0]),
        ).logits[0]
        for row in ends:
            if not row.written:
                self._remember(row)
        return dict(zip(ends, logits.float().cpu(), strict=False))

    def _remember(self, row: BatchRow) -> None:
        request = row.generation.request
        key = (request.system, request.messages[:-1])
        if not self._prefixes.refresh(key):
            slots = self._tensor(self._paths[row])
            states = [[state.index_select(2, slots) for state in layer.states] for layer in self._layers]
            self._prefixes.add(key, Prefix(row.prompt, states))

    def _new_slot(self) -> int:
        if self._free:
            return self._free.pop()
        self.size += 1
        return self.size - 1

    def _tensor(self, numbers: list[int]) -> torch.Tensor:
        return torch.tensor(numbers, dtype=torch.long, device=self._model.device)


class SoloBatch:
    """One row in the model's own cache, for what a tree cannot run, such as recurrent layers."""

    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model
        self._cache: Cache | None = None
        self.has_room = True

    def add(self, row: BatchRow) -> None:
        self.has_room = False

    def keep(self, rows: list[BatchRow]) -> None:
        """The batch ends with its row."""

    def step(self, rows: list[BatchRow]) -> dict[BatchRow, torch.Tensor]:
        (row,) = rows
        tokens = row.prompt + row.written if self._cache is None else row.written[-1:]
        inputs = torch.tensor([tokens], device=self._model.device)
        output = self._model(input_ids=inputs, cache=self._cache, use_cache=True, logits_to_keep=1)
        self._cache = output.get("cache")
        return {row: output.logits[0, -1].float().cpu()}
