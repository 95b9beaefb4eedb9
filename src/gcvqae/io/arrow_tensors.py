"""Arrow's arrays as plain tensors."""

import numpy as np
import pyarrow as pa

from gcvqae.kernels.arrays import Arrays


def pack(name: str, values: pa.Array) -> Arrays:
    """Integers, or text as its UTF-8 bytes and their offsets. Null is stored as empty text."""
    if pa.types.is_integer(values.type):
        return {f"{name}/integers": values.to_numpy()}
    text = values.cast(pa.large_string()).fill_null("")
    _, offset_buffer, characters = text.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[text.offset : text.offset + len(text) + 1]
    used = np.frombuffer(characters or b"", np.uint8)[offsets[0] : offsets[-1]]
    return {f"{name}/offsets": offsets - offsets[0], f"{name}/bytes": used}


def unpack(name: str, arrays: Arrays) -> pa.Array:
    if f"{name}/integers" in arrays:
        values = pa.array(arrays[f"{name}/integers"])
        if not pa.types.is_integer(values.type):
            raise ValueError(f"the {name} are not integers")
        return values
    offsets, characters = arrays[f"{name}/offsets"], arrays[f"{name}/bytes"]
    if (offsets.ndim, offsets.dtype, characters.ndim, characters.dtype) != (1, np.int64, 1, np.uint8):
        raise ValueError(f"the {name} are not text")
    is_filled = np.packbits(offsets[1:] > offsets[:-1], bitorder="little")
    buffers = [pa.py_buffer(part) for part in (is_filled, offsets, characters)]
    text = pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)
    text.validate(full=True)
    return text


def pack_columns(columns: dict[str, pa.Array]) -> np.ndarray:
    """Columns of any type, as the bytes of an Arrow IPC stream."""
    batch, sink = pa.record_batch(columns), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return np.frombuffer(sink.getvalue(), np.uint8)


def unpack_columns(stream: np.ndarray) -> dict[str, pa.Array]:
    try:
        batch = pa.ipc.open_stream(pa.py_buffer(stream)).read_next_batch()
    except (OSError, StopIteration) as error:  # Arrow's for a damaged stream, and for an empty one
        raise ValueError("its attributes cannot be read") from error
    batch.validate(full=True)
    return dict(zip(batch.schema.names, batch.columns, strict=True))
