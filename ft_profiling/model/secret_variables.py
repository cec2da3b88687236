"""The environment variables that are named like secrets. Workers use this, so it imports little."""

import os

REDACTED = "[redacted]"

_SECRET_WORDS = ("SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "APIKEY", "WEBHOOK")
_SECRET_LAST_WORDS = ("TOKEN", "KEY", "PASS", "PWD", "PAT", "AUTH", "CREDENTIALS", "DSN", "HEADERS")
_ONLY_ITS_PLACE = ("FILE", "PATH", "DIR", "NAME")
_SHORTEST = 6  # a shorter value, such as "true", stands in many a harmless text


def secret_values() -> list[str]:
    """The longest first, since one may hold another."""
    values = {os.environ.get(name, "").strip() for name in os.environ if _is_secret(name)}
    values |= _receivers()
    values |= {repr(value)[1:-1] for value in values}
    return sorted((value for value in values if len(value) >= _SHORTEST), key=len, reverse=True)


def _receivers() -> set[str]:
    """Whoever has the URL of a receiver of our messages can write to it."""
    urls = os.environ.get("FT_PROFILING_NOTIFY", "").strip()
    return {
        urls,
        *(word for word in urls.replace(",", " ").replace(";", " ").split() if "://" in word),
    }


def _is_secret(name: str) -> bool:
    last = name.upper().rstrip("0123456789_").rpartition("_")[2]
    if last in _ONLY_ITS_PLACE or name == "PWD":
        return False
    return last in _SECRET_LAST_WORDS or any(word in name.upper() for word in _SECRET_WORDS)


def hide(text: str, values: list[str]) -> str:
    for value in values:
        text = text.replace(value, REDACTED)
    return text
