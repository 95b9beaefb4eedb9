"""Finding items by the words of their titles."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcvqae.data.catalogue import Catalogue
from gcvqae.data.ids import UNKNOWN, text_array
from gcvqae.kernels.top_k import top_k
from gcvqae.support.forks import built_once

_MOST_WORDS = 20


def _plain(texts: pa.Array) -> pa.Array:
    """In lower case, and with no accents."""
    lowered = pc.utf8_lower(pc.utf8_normalize(texts, "NFKD"))
    return pc.replace_substring(pc.replace_substring_regex(lowered, r"[\x{300}-\x{36f}]", ""), "ß", "ss")


class ItemSearch:
    def __init__(self, catalogue: Catalogue, item_counts: np.ndarray) -> None:
        self.catalogue, self.item_counts = catalogue, item_counts

    def find(self, text: str, k: int) -> tuple[np.ndarray, int]:
        """The first `k` items that have every word, and how many do. An item whose id is the text comes first."""
        matches = np.arange(len(self.catalogue))
        words = dict.fromkeys(_plain(text_array([text]))[0].as_py().split())
        for word in sorted(words, key=len, reverse=True)[:_MOST_WORDS]:
            names = self._names if len(matches) == len(self.catalogue) else self._names.take(matches)
            matches = matches[pc.match_substring(names, word).to_numpy(zero_copy_only=False)]
        (named,) = self.catalogue.ids.find([text.strip()]) if words else [UNKNOWN]
        merits = np.where(matches == named, np.inf, self.item_counts[matches])
        return matches[top_k(merits[None], k)[0][0]] if len(matches) else matches, len(matches)

    @built_once
    def _names(self) -> pa.Array:
        ids, titles = self.catalogue.ids.text, self.catalogue.titles
        if titles is None:
            return _plain(ids)
        return _plain(pc.binary_join_element_wise(ids, titles.cast(ids.type).fill_null(""), pa.scalar(" ", ids.type)))
