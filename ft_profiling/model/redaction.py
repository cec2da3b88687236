"""Takes secrets out of a job's text. docs/safety.md lists what is found."""

import re
from functools import cache, lru_cache

from ft_profiling.model.secret_variables import REDACTED, hide, secret_values

_VALUE = r"""[^\s"'\\&,;<>(){}\[\]]"""
_IS = r"""(?:\\?["']\s{0,3}[:=]\s{0,3}|=|:[ ]|[ ]=[ ](?=b?["']))b?\\?["']?"""
_PASSWORD = r"(?:password|passwd|passphrase|secret|(?:api|access|account|private|secret)[_-]?key)"
_TOKEN = r"(?:token|signature|credentials?)"
# A word in a sentence, or the name of a tokenizer's token, has no such run with a digit in it.
_RANDOM = r"(?=[\w.~+/%-]{0,200}\d)[\w.~+/%=-]{16,}"

# In each, the secret is all that follows the one group.
_IN_CONTEXT = (
    # A URL's password may hold "/" or "@", but a port is none.
    r"""(://[^\s:/@]{0,200}:)(?!\d{1,5}[/?,])[^\s"'@]{1,500}(?:@[^\s"'@/]{0,200})*(?=@[\w\[])""",
    r"(://)[\w.~%-]{16,}(?=(?::[^\s/@]{0,200})?@)",
    rf"([?&](?:amp;)?(?:[\w-]{{0,30}}(?:{_PASSWORD}|{_TOKEN}|accesskeyid)|sig|key|pwd|auth)=){_VALUE}+",
    rf"(authorization{_IS}(?:(?:basic|bearer|token|digest|negotiate)[ ]))(?:{_VALUE}){{6,}}",
    rf"(authorization{_IS}){_RANDOM}",
    r"(\bbearer[ ])(?!(?-i:[a-z]{1,15})\b(?![\w.~+/=-]{2}))[\w.~+/=-]{6,}",
    rf"""({_PASSWORD}\\?["']?[ ]?[:=][ ]?b?\\?["'])[^"'\\\n]{{3,500}}(?=\\?["'])""",
    rf"((?:{_PASSWORD}|;pwd)=)(?!(?:none|true|false)\b)(?:{_VALUE}|[&;](?!\w+=)){{3,}}",
    # As in YAML and INI files. In a line of code or of prose, what follows has no digit.
    rf"""({_PASSWORD}(?::[ ]|[ ]=[ ]|["'],[ ]["']))"""
    r"""(?![\w.]{1,99}[(\[])(?=[^\s"']{0,99}\d)[^\s"']{6,}""",
    rf"((?:[a-z]_key{_IS}|wandb[ ]login[ ](?:--\w+[ ])?))[a-z\d+/]{{32,}}",
    rf"""((?<![\w-])(?:-u|--user)(?:[ ]|["'],[ ]["'])[\w.@-]{{1,99}}:)(?!\d+\b)(?!//){_VALUE}+""",
    rf"""(cookie{_IS})[\w.-]{{1,99}}=[^"'\n]+""",
    rf"((?:{_PASSWORD}|{_TOKEN}){_IS}){_RANDOM}",
    rf"""(--(?:[\w-]{{0,30}}{_PASSWORD}|(?:(?:hf|hub|auth|access|api)[_-])?token)"""
    rf"""(?:[ =]|["'],[ ]["']))(?!-|(?-i:[A-Z_]+)\b)(?=\S{{6}}){_VALUE}+""",
    r"(hooks\.slack\.com/services/|discord(?:app)?\.com/api/webhooks/)[\w/-]+",
    r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)(?:[\s\\]{0,3}[\w+/=]{16,})+",
)
_SHAPES = (
    r"hf_[A-Za-z0-9]{30,}",  # Hugging Face
    r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}",
    r"sk-(?=[\w-]{0,60}?[A-Za-z\d]{16})[\w-]{20,}|nvapi-[\w-]{30,}|wandb_v1_\w{30,}",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",  # AWS
    r"AIza[\w-]{35}|ya29\.[\w.-]{20,}",  # Google
    r"xox[abeprs]-[\w-]{10,}",  # Slack
    r"pypi-Ag[\w-]{30,}|npm_[A-Za-z0-9]{36}|dapi[a-f0-9]{32}",
    r"eyJ[\w-]{8,2000}\.eyJ[\w-]{8,}\.[\w-]*",  # a JSON web token
)
_LONGEST_REMEMBERED = 20_000


def redact(text: str) -> str:
    """Doing it again changes nothing."""
    return _remembered(text) if len(text) <= _LONGEST_REMEMBERED else _redacted(text)


def _redacted(text: str) -> str:
    values, shapes, in_context = _secrets()
    text = shapes.sub(REDACTED, hide(text, values))
    for pattern in in_context:
        text = pattern.sub(rf"\1{REDACTED}", text)
    return text


_remembered = lru_cache(maxsize=256)(_redacted)  # thousands of ranks leave the same text


@cache
def _secrets() -> tuple[list[str], re.Pattern[str], list[re.Pattern[str]]]:
    shapes = re.compile(rf"(?<![A-Za-z0-9])(?:{'|'.join(_SHAPES)})")
    return secret_values(), shapes, [re.compile(it, re.IGNORECASE) for it in _IN_CONTEXT]
