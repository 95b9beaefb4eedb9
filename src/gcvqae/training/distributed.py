"""The processes that torchrun started for one job. Each holds the whole model, and they share out the work."""

import atexit
import json
import math
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor

from gcvqae.errors import GcvqaeError
from gcvqae.kernels.buffers import scratch
from gcvqae.kernels.torch_threads import torch_map
from gcvqae.support.devices import torchrun_place

Tensors = dict[str, Tensor]
_KINDS = torch.bool, torch.uint8, torch.bfloat16, torch.int32, torch.float32, torch.int64


@dataclass
class ProcessGroup:
    rank: int = 0
    size: int = 1
    bytes_sent: int = 0

    @classmethod
    def of_torchrun(cls) -> ProcessGroup:
        return cls(*torchrun_place())

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def traffic_since(self, sent_before: int) -> dict[str, int]:
        """For an epoch's record. A lone process has none."""
        return {"bytes_sent": self.bytes_sent - sent_before} if self.size > 1 else {}

    @contextmanager
    def connected(self) -> Iterator[None]:
        if self.size == 1:
            yield
            return
        # One rank cannot stop early and keep its best model while the others wait for it.
        handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
        try:
            if not dist.is_initialized():
                with _reaching_the_others():
                    dist.init_process_group("gloo")
                atexit.register(dist.destroy_process_group)
            yield
        finally:
            signal.signal(signal.SIGINT, handler)

    def map[Task](self, function: Callable[[Task], Tensors], tasks: Sequence[Task]) -> list[Tensors]:
        """Every rank gives the same tasks, does its share on its threads, and gets all the results in order."""
        own = torch_map(function, tasks[self.rank :: self.size])
        if self.size == 1:
            return own
        results: list[Tensors] = [{} for _ in tasks]
        results[self.rank :: self.size] = own
        places = range(self.rank, len(tasks), self.size)
        outgoing = {f"{at}/{key}": part for at in places for key, part in results[at].items()}
        for received in self.exchange(outgoing):
            for name, part in received.items():
                place, _, key = name.partition("/")
                results[int(place)][key] = part
        return results

    def exchange(self, tensors: Tensors) -> list[Tensors]:
        """Send these to all the others. Returns theirs, on the CPU."""
        message, header_bytes = _packed(tensors)
        self.bytes_sent += len(message) * (self.size - 1)
        with _reaching_the_others():
            sizes = [torch.empty(2, dtype=torch.int64) for _ in range(self.size)]
            dist.all_gather(sizes, torch.tensor([len(message), header_bytes]))
            others = {rank: _buffer(int(sizes[rank][0])) for rank in range(self.size) if rank != self.rank}
            transfers = [dist.irecv(buffer, rank) for rank, buffer in others.items()]
            transfers += [dist.isend(message, rank) for rank in others]
            for transfer in transfers:
                transfer.wait()  # type: ignore[union-attr]
        return [_unpacked(buffer, int(sizes[rank][1])) for rank, buffer in others.items()]

    def fewest(self, count: int) -> int:
        """The least that any rank has of something, such as threads."""
        counts = self.map(lambda _: {"count": torch.tensor(count)}, range(self.size))
        return min(int(found["count"]) for found in counts)

    def from_lead(self, make: Callable[[], Tensors]) -> Tensors:
        return self.map(lambda _: make(), [None])[0]


def _buffer(size: int) -> Tensor:
    n_floats = -(-size // 4)
    floats = scratch((1, n_floats), torch.device("cpu"))[0]
    return floats.view(torch.uint8)[:size]


def _packed(tensors: Tensors) -> tuple[Tensor, int]:
    """The tensors' bytes, then a header. A serialiser's extra copies cost a tenth of a training step."""
    named = sorted(tensors.items(), key=lambda named: -named[1].element_size())  # which keeps each aligned
    header = json.dumps([(name, _KINDS.index(tensor.dtype), tensor.shape) for name, tensor in named]).encode()
    parts = [tensor.detach().cpu().flatten().contiguous().view(torch.uint8) for _, tensor in named if tensor.numel()]
    parts.append(torch.frombuffer(bytearray(header), dtype=torch.uint8))
    message = torch.cat(parts, out=_buffer(sum(map(len, parts))))
    return message, len(header)


def _unpacked(message: Tensor, header_bytes: int) -> Tensors:
    header = json.loads(message[-header_bytes:].numpy().tobytes())
    tensors = {}
    start = 0
    for name, kind, shape in header:
        dtype = _KINDS[kind]
        stop = start + math.prod(shape) * dtype.itemsize
        tensors[name] = message[start:stop].view(dtype).view(shape)
        start = stop
    return tensors


@contextmanager
def _reaching_the_others() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise GcvqaeError(
            "Another rank has stopped or cannot be reached. Run the same command on every host to resume."
        ) from error
