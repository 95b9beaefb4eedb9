"""From a body's bytes to a checked request, without holding the GIL for long whatever the bytes are."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from fastapi import HTTPException
from pydantic import BaseModel, ValidationError

from gcvqae.serving.schemas import MAX_BATCH, MAX_FILTER, MAX_HISTORY

# Both are beyond what any valid body has.
MAX_MARKS = 64 * MAX_BATCH  # opening brackets, braces and colons
MAX_OBJECT_VALUES = 2 * MAX_FILTER + 2 * MAX_HISTORY


def first_error(errors: Sequence[Mapping[str, Any]], *place: str) -> str:
    first = errors[0]
    steps = [*place, *first["loc"]][:4]
    return f"{'.'.join(str(step)[:100] for step in steps)}: {first['msg']}"


def _outside_strings(content: bytes) -> np.ndarray:
    unescaped = content.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    codes = np.frombuffer(unescaped, np.uint8)
    is_quoted = np.logical_xor.accumulate(codes == ord('"'))
    return codes[~is_quoted]


def _check_shape(content: bytes) -> None:
    """A million empty arrays, unknown keys or tiny strings fit in a body, and the parser would build them in one go."""
    codes = _outside_strings(content)
    if sum(np.count_nonzero(codes == mark) for mark in b"[{}:") > MAX_MARKS:
        raise HTTPException(422, f"body: It has more arrays, objects and keys than {MAX_BATCH} requests can have")
    objects = np.split(codes == ord(","), np.flatnonzero(codes == ord("}")))
    if max(map(np.count_nonzero, objects)) > MAX_OBJECT_VALUES:
        limits = f"A history may have at most {MAX_HISTORY:,} items, and an allow or deny list {MAX_FILTER:,}"
        raise HTTPException(422, f"body: {limits}")


def _load_with_pauses(content: bytes, pause: Callable[[], None]) -> Any:
    def after_object(found: dict[str, Any]) -> dict[str, Any]:
        pause()
        return found

    def read_integer(digits: str) -> int:  # long ones take quadratic time
        pause()
        return int(digits)

    _check_shape(content)
    pause()
    return json.loads(content.decode("utf-8-sig"), object_hook=after_object, parse_int=read_integer)


def parse(schema: type[BaseModel], content: bytes, pause: Callable[[], None] | None = None) -> BaseModel:
    """A long body needs `pause`, which is called between small steps to let other work run."""
    try:
        data = _load_with_pauses(content, pause) if pause else json.loads(content.decode("utf-8-sig"))
    except json.JSONDecodeError as error:
        raise HTTPException(422, f"body.{error.pos}: JSON decode error") from None
    except ValueError, RecursionError:
        raise HTTPException(400, "The body is not UTF-8, is nested too deep, or has too long a number.") from None
    try:
        return schema.model_validate(data, context=pause)
    except ValidationError as error:
        raise HTTPException(422, first_error(error.errors(include_input=False), "body")) from None
