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

# In each, the secret is all that follows the one group. Searching for a pattern is slow, so each
# stands under its cues: whatever it matches holds one of those, in lower case. They have no "i",
# whose Turkish forms a pattern would match and `casefold` would not.
_IN_CONTEXT = {
    ("://",): (
        # A URL's password may hold "/" or "@", but a port is none.
        r"""(://[^\s:/@]{0,200}:)(?!\d{1,5}[/?,])[^\s"'@]{1,500}(?:@[^\s"'@/]{0,200})*(?=@[\w\[])""",
        r"(://)[\w.~%-]{16,}(?=(?::[^\s/@]{0,200})?@)",
    ),
    ("?", "&"): (
        rf"([?&](?:amp;)?(?:[\w-]{{0,30}}(?:{_PASSWORD}|{_TOKEN}|accesskeyid)|sig|key|pwd|auth)=){_VALUE}+",
    ),
    ("author", "bearer "): (
        rf"(authorization{_IS}(?:(?:basic|bearer|token|digest|negotiate)[ ]))(?:{_VALUE}){{6,}}",
        rf"(authorization{_IS}){_RANDOM}",
        r"(\bbearer[ ])(?!(?-i:[a-z]{1,15})\b(?![\w.~+/=-]{2}))[\w.~+/=-]{6,}",
    ),
    ("pass", "secret", "key", ";pwd", "wandb "): (
        rf"""({_PASSWORD}\\?["']?[ ]?[:=][ ]?b?\\?["'])[^"'\\\n]{{3,500}}(?=\\?["'])""",
        rf"((?:{_PASSWORD}|;pwd)=)(?!(?:none|true|false)\b)(?:{_VALUE}|[&;](?!\w+=)){{3,}}",
        # As in YAML and INI files. In a line of code or of prose, what follows has no digit.
        rf"""({_PASSWORD}(?::[ ]|[ ]=[ ]|["'],[ ]["']))"""
        r"""(?![\w.]{1,99}[(\[])(?=[^\s"']{0,99}\d)[^\s"']{6,}""",
        rf"((?:[a-z]_key{_IS}|wandb[ ]login[ ](?:--\w+[ ])?))[a-z\d+/]{{32,}}",
    ),
    ("-u",): (
        rf"""((?<![\w-])(?:-u|--user)(?:[ ]|["'],[ ]["'])[\w.@-]{{1,99}}:)"""
        rf"(?!\d+\b)(?!//){_VALUE}+",
    ),
    ("cook",): (rf"""(cookie{_IS})[\w.-]{{1,99}}=[^"'\n]+""",),
    ("pass", "secret", "key", "token", "gnature", "credent"): (
        rf"((?:{_PASSWORD}|{_TOKEN}){_IS}){_RANDOM}",
        rf"""(--(?:[\w-]{{0,30}}{_PASSWORD}|(?:(?:hf|hub|auth|access|api)[_-])?token)"""
        rf"""(?:[ =]|["'],[ ]["']))(?!-|(?-i:[A-Z_]+)\b)(?=\S{{6}}){_VALUE}+""",
    ),
    ("hooks",): (r"(hooks\.slack\.com/services/|discord(?:app)?\.com/api/webhooks/)[\w/-]+",),
    ("-----",): (r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)(?:[\s\\]{0,3}[\w+/=]{16,})+",),
}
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
    values, anywhere, shapes = _secrets()
    text = hide(text, values)
    if anywhere.search(text):  # which is far quicker without the look-behind
        text = shapes.sub(REDACTED, text)
    lowered = text.casefold()
    for cues in _IN_CONTEXT:
        if any(cue in lowered for cue in cues):
            for pattern in _patterns(cues):
                text = pattern.sub(rf"\1{REDACTED}", text)
    return text


_remembered = lru_cache(maxsize=256)(_redacted)  # thousands of ranks leave the same text


@cache
def _secrets() -> tuple[list[str], re.Pattern[str], re.Pattern[str]]:
    shapes = "|".join(_SHAPES)
    return secret_values(), re.compile(shapes), re.compile(rf"(?<![A-Za-z0-9])(?:{shapes})")


@cache
def _patterns(cues: tuple[str, ...]) -> list[re.Pattern[str]]:
    return [re.compile(pattern, re.IGNORECASE) for pattern in _IN_CONTEXT[cues]]
