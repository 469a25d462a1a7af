"""Find the credentials that the host was never told of, such as tokens that a server hands out."""

import re

_CREDENTIAL = (
    r"(?:(?:x[_-])?api[_-]?key|(?:access|refresh|id|auth|session|bearer)[_-]?token"
    r"|(?:client|api)[_-]?secret|secret[_-]?(?:access[_-]?)?key|private[_-]?key)"
)
# This also matches JSON that is escaped inside a string, as a tool's result is in a prompt.
_IN_JSON = re.compile(rf'("{_CREDENTIAL}\\{{0,3}}"\s*:\s*\\{{0,3}}")(?:[^"\\]|\\[/nu])+', re.I)
_IN_A_FORM = re.compile(
    rf"((?:^|[?&])(?:{_CREDENTIAL}|x-amz-[\w-]*(?:signature|credential|token))=)[\w.~%+/=*-]+", re.I
)
# A short `key` or `token` more likely names a record or a page, so a replay must compare it.
_LONG_IN_A_QUERY = re.compile(r"([?&](?:key|token)=)[\w.~%+/=*-]{20,}")
_MAY_HOLD_A_CREDENTIAL = re.compile("key|token|secret|x-amz-")


def without_credentials(text: str) -> str:
    """Mask the values whose names say that they are keys, whether or not the host knows them."""
    if not _MAY_HOLD_A_CREDENTIAL.search(text.lower()):  # Much quicker than the patterns.
        return text
    text = _IN_A_FORM.sub(r"\1***", _IN_JSON.sub(r"\1***", text))
    return _LONG_IN_A_QUERY.sub(r"\1***", text)


def is_credential(name: str) -> bool:
    """Whether a field's name, such as `api_key`, says that its value is a credential."""
    return re.fullmatch(_CREDENTIAL, name, re.I) is not None
