"""Guesses a sequence's next tokens by finding where its last few stood before."""

_NGRAM_SIZES = (4, 3, 2)
_LONGEST = 15
_LONGEST_PAUSE = 16  # tokens


class Drafter:
    """Drafts grow while they are accepted. After misses in a row it pauses, for longer each time."""

    def __init__(self, source: list[int]) -> None:
        self._text = list(source)  # then the sequence's own tokens
        self._source_length = len(source)
        self._follower: dict[tuple[int, ...], int] = {}  # an n-gram -> the index after its latest appearance
        self._indexed = 0
        self._length = 0
        self._misses = 0
        self._resume_at = 0

    def draft(self, tokens: list[int]) -> list[int]:
        text = self._text
        text += tokens[len(text) - self._source_length :]
        if len(text) < self._resume_at:
            return []
        for end in range(self._indexed, len(text)):
            for size in _NGRAM_SIZES:
                self._follower[tuple(text[max(end - size, 0) : end])] = end
        self._indexed = len(text)
        for size in _NGRAM_SIZES:
            if start := self._follower.get(tuple(text[-size:])):
                return text[start : start + max(self._length, 2 * size - 1)]  # a longer match is surer
        return []

    def learn(self, drafted: int, accepted: int) -> None:
        self._length = min(2 * accepted + 1, _LONGEST) if accepted == drafted else accepted
        self._misses = 0 if accepted else self._misses + 1
        self._resume_at = len(self._text) + 1 + min(2**self._misses // 8, _LONGEST_PAUSE)
