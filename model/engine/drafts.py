"""Guesses a sequence's next tokens by finding where its last few stood before."""

_NGRAM_SIZES = (4, 3, 2)
_LONGEST = 15
_LONGEST_PAUSE = 16


class Drafter:
    """Drafts grow while they are accepted. After misses in a row it pauses, for longer each time."""

    def __init__(self, source: list[int]) -> None:
        self._text = list(source)  # then the sequence's own tokens
        self._source_length = len(source)
        self._follower: dict[tuple[int, ...], int] = {}  # an n-gram -> the index after its latest appearance
        self._indexed = 0
        self._length = 3
        self._misses = 0
        self._pause = 0

    def draft(self, tokens: list[int], room: int) -> list[int]:
        if self._pause:
            self._pause -= 1
            return []
        text = self._text
        text += tokens[len(text) - self._source_length :]
        for end in range(self._indexed, len(text)):
            for size in _NGRAM_SIZES:
                self._follower[tuple(text[max(end - size, 0) : end])] = end
        self._indexed = len(text)
        for size in _NGRAM_SIZES:
            if start := self._follower.get(tuple(text[-size:])):
                return text[start : start + max(min(room, self._length), 0)]
        return []

    def learn(self, drafted: int, accepted: int) -> None:
        self._length = min(2 * self._length + 1, _LONGEST) if accepted == drafted else max(3, accepted)
        self._misses = 0 if accepted else self._misses + 1
        self._pause = min(2**self._misses // 8, _LONGEST_PAUSE)
