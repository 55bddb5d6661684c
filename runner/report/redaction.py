"""Keeps the passwords and tokens of URIs out of records, logs and reports."""

import re

_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")
_SECRET_QUERY = re.compile(
    r"([?&][\w-]*(?:token|password|passwd|secret|key|sig|signature|credential)[\w-]*=)[^&\s'\"]+", re.I
)


def redact(text: str) -> str:
    return _SECRET_QUERY.sub(r"\1***", _CREDENTIALS.sub("***@", text))
