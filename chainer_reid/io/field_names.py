"""The vocabulary of keys, column headers and file names."""

from __future__ import annotations

import re
from typing import NamedTuple

SIDES = {
    "query": "query|queries|probe|q",
    "gallery": "gallery|test|g",
    "train": "train|training",
}

#: Labels have one entry per item. Each is a field of ``Split``, as in ``query_ids``.
LABEL_KINDS = {
    "ids": "y|p?ids?|(?:person|vehicle)ids?|identity|identities|labels?|class(?:ids?)?|targets?",
    "cams": "cam(?:era)?(?:s|ids?|labels?|no|num|number|idx|index)?",
    "clothes": "cloth(?:es|ing)?(?:ids?|labels?)?",
    "keys": "(?!)",  # pairs with equal keys are ignored; only the user gives this role
    "names": "names?|paths?|fids?|files?|filenames?|images?|(?:img|image|file)(?:path|name)s?",
}

#: These have one entry per item too, and assign it to a side.
SUBSET_KINDS = {
    "split": "splits?|evaluationstatus",
    "is_query": "is(?:query|probe)",
    "is_gallery": "isgallery",
    "is_train": "istrain(?:ing)?(?:image|img)?",
}

VECTOR_KINDS = LABEL_KINDS | SUBSET_KINDS

_KINDS = {"embeddings": "f|x|feats?|features?|embs?|embeddings?"} | VECTOR_KINDS
_DISTANCES_NAME = re.compile("(?:querygallery)?(?:dists?|distances?|distmat|distancematrix)")
_SIDE_AND_KIND = re.compile(f"({'|'.join(SIDES.values())})?({'|'.join(_KINDS.values())})?")

#: Words that suggest, but do not prove, that a field affects the protocol.
_HINTS = {
    "clothes": r".*cloth.*|outfits?(ids?)?|apparel|garments?",
    "cams": r".*cam.*|(view(point)?|sensor|device|channel|station|scene|location|site|source)"
    r"(s|ids?)?|cids?|c|modality|modalities|kameras?",
    "junk": r"junk|distractors?|ignored?|excluded?",
    "mask": r"masks?|valid|keep|pad(ded|ding)?",
    "split": r"splits?|subsets?|partitions?",
    "gallery": r"gallery|gal|db|database|refs?|references?|corpus",
}

#: Words in the names of columns that describe an image rather than embed it.
_METADATA = re.compile(
    r"(timestamp|time|date|datetime|frame|epoch|score|confidence|conf|quality|width|height|area"
    r"|size|b?box|logit|prob|probability|loss|norm|pred|prediction)s?|ts"
)

_ROW_KEY = re.compile(
    r"(image|img|sample|row|crop|example|photo)(id|key|no|index|idx)?s?"
    r"|index|indexes|indices|idxs?|keys?|u?uids?"
)


class Role(NamedTuple):
    """What a field contains. None means that its name does not say."""

    side: str | None  #: a key of ``SIDES``
    kind: str | None  #: "embeddings", "distances", or a key of ``VECTOR_KINDS``

    @property
    def name(self) -> str:
        """The field of ``Split``, or the kind if the role has no side."""
        if self.kind == "distances" or self.kind in SUBSET_KINDS or self.side is None:
            return str(self.kind)
        return self.side if self.kind in (None, "embeddings") else f"{self.side}_{self.kind}"

    @property
    def is_single_kind(self) -> bool:
        """Whether a file that is passed in this role gives no other kind of labels."""
        return self.side == "train" or self.kind in VECTOR_KINDS.keys() - {"ids", "names"}


NO_ROLE = Role(None, None)
DISTANCES = Role(None, "distances")


def _find_key(patterns: dict[str, str], word: str | None) -> str | None:
    return next((key for key, regex in patterns.items() if re.fullmatch(regex, word or "")), None)


def parse_field_name(name: str) -> Role | None:
    """Parse a name like ``query_f``, ``testID`` or ``labels``, ignoring case and punctuation."""
    word = re.sub(r"[-_./\s]", "", name.lower())
    if _DISTANCES_NAME.fullmatch(word):
        return DISTANCES
    match = _SIDE_AND_KIND.fullmatch(word)
    if not (word and match):
        return None
    return Role(_find_key(SIDES, match[1]), _find_key(_KINDS, match[2]))


def parse_column_name(name: str) -> Role | None:
    """Return the role of a column of labels or flags. ``x`` and ``y`` are coordinates."""
    role = parse_field_name(name) if len(name) > 1 and not name[-1].isdigit() else None
    return role if role and role.kind in VECTOR_KINDS else None


def parse_file_stem(stem: str) -> Role | None:
    """Like :func:`parse_field_name`, but a side may follow a prefix: ``market1501_query``."""
    words = re.split(r"[-_ .]", stem)
    roles = (parse_field_name("".join(words[start:])) for start in range(1, len(words)))
    return parse_field_name(stem) or next((role for role in roles if role and role.side), None)


def split_words(name: str) -> list[str]:
    """Return the lowercase words of a snake-case or camel-case name."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def find_hint(name: str) -> str | None:
    """Return what a name without a role may mean: a key of ``_HINTS``."""
    words = [word for word in split_words(name) if word != "c" or len(name) == 1]
    return next(
        (hint for hint, regex in _HINTS.items() if any(re.fullmatch(regex, w) for w in words)), None
    )


def find_side(name: str) -> str | None:
    """Return the side that a word of ``name`` states."""
    return next(filter(None, (_find_key(SIDES, word) for word in split_words(name))), None)


def is_row_key_name(name: str) -> bool:
    """Return whether a name is like ``image_id``, ``indices`` or ``uuid``."""
    return bool(_ROW_KEY.fullmatch("".join(split_words(name))))


def is_metadata_name(name: str) -> bool:
    """Return whether a name is like ``timestamp``, ``frame_id`` or ``bbox_0``."""
    return any(map(_METADATA.fullmatch, split_words(name)))
