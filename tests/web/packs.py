"""A report's data, read without a browser. Most is packed, so a search of the file is blind."""

import json
import re
import zlib
from base64 import b64decode


def unpacked(pack):
    whole = zlib.decompress(b64decode(pack))
    return json.loads(whole[4 : 4 + int.from_bytes(whole[:4], "little")])


def data_of(page):
    report = json.loads(re.search('id="data">(.*?)</script>', page)[1])["report"]
    for each in report["studies"]:
        each["stories"] = list(map(unpacked, each["stories"]))
        each.update(unpacked(each.pop("study")), **unpacked(each.pop("slow")))
    return report | {"comparison": unpacked(report["comparison"])}
