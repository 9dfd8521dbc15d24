"""The page's data as text that is small, inert and quick to read. `unpack` in packs.js undoes it.

A pack is zlib in base64 of: the length of some JSON, in four bytes; the JSON; and the arrays that
the JSON refers to. An array is stored once, however many charts and columns have it.
"""

import zlib
from base64 import b64encode
from typing import Any

import numpy as np
import orjson


def pack(value: Any) -> str:
    offsets: dict[bytes, int] = {}
    size = 0

    def refer(item: Any) -> Any:
        nonlocal size
        if isinstance(item, np.generic):
            return item.item()
        is_whole = item.dtype.kind in "biu"
        data = np.ascontiguousarray(item, "<i4" if is_whole else "<f8").tobytes()
        if data not in offsets:
            offsets[data], size = size, size + len(data)
        return {"$array": ["Int32" if is_whole else "Float64", offsets[data], len(data)]}

    text = orjson.dumps(value, default=refer)
    whole = b"".join([len(text).to_bytes(4, "little"), text, *offsets])
    return b64encode(zlib.compress(whole, 1)).decode()
