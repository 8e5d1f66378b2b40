"""Words as hash buckets. A vocabulary counted from users' text would show the server that text."""

import re
import zlib

BUCKETS = 10_000
TOKEN = re.compile(r"[\w']+|[^\w\s]")


def bucket(word: str) -> int:
    """Bucket 0 is padding."""
    return 1 + zlib.crc32(word.encode()) % (BUCKETS - 1)


def hashed_words(text: str) -> list[int]:
    return [bucket(word) for word in TOKEN.findall(text.lower())]
