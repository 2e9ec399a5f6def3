"""Text as arrays of integers."""

import re
import zlib
from typing import Any

import numpy as np
from gymnasium import spaces

_MISSION_WORDS, _MISSION_SYMBOLS = 32, 4096


def is_text(space: spaces.Space) -> bool:
    # MiniGrid is recognised by name, since importing it is slow and opens pygame.
    return isinstance(space, spaces.Text) or any(cls.__name__ == "MissionSpace" for cls in type(space).__mro__)


class Tokens(spaces.Box):
    """A string as a fixed number of tokens, padded with 0.

    With an `alphabet`, a token is a character. Without one it is the hash of a word, because a mission's vocabulary
    cannot be listed. Words past the last token are hashed into it.
    """

    def __init__(self, length: int = _MISSION_WORDS, alphabet: str | None = None) -> None:
        super().__init__(0, _MISSION_SYMBOLS - 1 if alphabet is None else len(alphabet), (length,), np.int32)
        self.alphabet = alphabet
        self._numbers = {character: i + 1 for i, character in enumerate(alphabet or "")}

    @classmethod
    def of(cls, space: spaces.Space) -> "Tokens":
        if isinstance(space, spaces.Text):
            return cls(space.max_length, "".join(sorted(space.character_set)))
        return cls()

    def encode(self, text: Any) -> np.ndarray:
        """A string, or an array of strings, as tokens. What is numeric already passes through."""
        array = np.asarray(text, dtype=object if isinstance(text, str) else None)
        if array.dtype.kind not in "UO":
            return array
        tokens = np.zeros((array.size, *self.shape), np.int32)
        for row, string in zip(tokens, array.flat, strict=True):
            numbers = self._words(str(string)) if self.alphabet is None else self._characters(str(string))
            row[: len(numbers)] = numbers
        return tokens.reshape(*array.shape, *self.shape)

    def _words(self, text: str) -> list[int]:
        words, last = re.findall(r"\w+|[^\w\s]", text.lower()), self.shape[0] - 1
        words[last:] = [" ".join(words[last:])] if words[last:] else []
        return [1 + zlib.crc32(word.encode()) % (_MISSION_SYMBOLS - 1) for word in words]

    def _characters(self, text: str) -> list[int]:
        if len(text) > self.shape[0]:
            raise ValueError(f"The text {text!r} is longer than its Text space's max_length of {self.shape[0]}.")
        if unknown := set(text) - self._numbers.keys():
            raise ValueError(f"The text {text!r} has {min(unknown)!r}, which is not in its Text space's charset.")
        return [self._numbers[character] for character in text]
