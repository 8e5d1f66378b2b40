"""Find the code, commands and logs in a text, with or without Markdown's fences."""

import re

from inference_guard.ranges import CharRange, blanked, merged

_FENCE = re.compile(
    r"(?P<fence>```+|~~~+)(?:(?P<language>[\w+#.-]*)[ \r]*\n)?(?P<body>.*?)(?:(?P=fence)|\Z)", re.DOTALL
)
_PROSE_LANGUAGES = {"", "text", "txt", "plain", "plaintext", "markdown", "md", "email", "quote"}
_PROGRAMS = (
    r"apt(?:-get)?|awk|aws|brew|cargo|cd|chmod|chown|cp|curl|docker|ffmpeg|gcc|git|grep|java|kubectl|ls|mkdir|mv|node"
    r"|npm|npx|pip3?|psql|python3?|rm|rsync|scp|sed|ssh|sudo|systemctl|tar|wget|yarn"
)
_CODE_LINE = re.compile(
    r"#!|#include\b|//|/\*|@\w+[.(]"
    r"|(?:(?:async|export|private|pub|public|static) )*(?:def|fn|func|function|class|struct|void) [\w.]+ ?[(:{<]"
    r"|(?:const|let|var|export|set|local)(?: mut)? [\w$]+(?:: ?\w+)? ?="
    r"|import [\w.]+(?:$|,| as | from )|from [\w.]+ import "
    r"|(?:SELECT|INSERT|UPDATE|DELETE|CREATE|ALTER|FROM|WHERE|JOIN|GROUP|ORDER|RUN|COPY|ENV|CMD|GET|POST) +[^A-Z\s]"
    r"|Traceback \(|File \".*\", line|at \S+ ?\(.*\)$"
    r"|[\w.]*(?:Error|Exception)(?:\[\w+\])?:|(?:error|fatal|warning)[:\[]"
    r"|[$\w.\[\]\"'-]+(?:, ?\w+)* ?(?:[-+*:]?=|<-) ?\S|\"[^\"]+\": |=[A-Z]+\("
    r"|(?:for|while|if) .*; (?:do|then)\b"
    rf"|(?:{_PROGRAMS})(?: [\w.-]+){{1,3}}$"
    r"|<(?:[!?]|\w+ [\w:-]+=|/?(?:html|head|body|div|span|ul|li|table|tr|td|script|style)>)"
    r"|[{}\])]|\[[{\"]|[\w.]+\(.*\)[;:]?$"
)
"""Matches the start of a line of code, such as one clause of SQL, unless the line reads like prose."""
_LEVEL = r"(?:DEBUG|INFO|WARN|WARNING|ERROR|FATAL)\b"
_SESSION_OR_LOG = re.compile(
    r"(?:\$|>>>|PS [^>]*>|\S+@\S+[$#]) [^\d\s]|[A-Z]:\\\S*>|[EW]: [A-Z]\w* |npm (?:ERR!|WARN)|(?:\w+: )?\[ *\d+\.\d+\]"
    r"|\[?(?:\d{4}[-/]\d\d[-/]\d\d[ T]|[A-Z][a-z]{2} [ \d]\d )\d\d:\d\d:\d\d\S* +(?:\S+ )?\S*[\d=\]]:? "
    r"|\[?[\d:.,/TZ +-]{8,40}\]? +\[?"
    rf"{_LEVEL}|\[?{_LEVEL}(?! [a-z])|(?:SELECT [^A-Z].{{0,300}} FROM|INSERT INTO|UPDATE \S+ SET) [^A-Z\s]"
    r"|(?i:warning|error|fatal): .{0,300}[=_|]"
)
"""Matches the start of a line that is no prose, though it may read like some, as a whole statement of SQL does."""
_COMMAND = rf"\b(?:{_PROGRAMS})(?: +[a-z]+){{0,2}}?(?: +(?:\"[^\"\n]*\"|'[^'\n]*'|-\S+|\S*[\w~.][/@=:.][\w/]\S*))+"
_CODE_END = re.compile(r"(?:[{\\]|[;)] ?\}|[)\]'\"][;:]|[=(].*;)$")
_INLINE = re.compile(
    rf"`[^`\n]+`|{_COMMAND}"
    r"|(?<![\w.])[\w.]+\((?![A-Za-z ]+\))(?:[^()\n]|\([^()\n]*\)){0,300}\)|\{[^{}\n:=]*[:=][^{}\n]*\}"
    r"|(?<![\w.-])[\w.-]+=(?:\"[^\"\n]*\"|'[^'\n]*'|\S+)|(?<!\w)\w+://\S+|(?<!\S)(?:[~.]?/|[A-Z]:\\)\w\S+"
)
_PROSE = re.compile(r"(?<![\w.])(?:(?:[^\W\d_]|['\u2019-]){1,30},? |\d{1,4},? ){4,}[^\W_]+")
"""Five or more plain words in a row."""
_NESTED = re.compile(r" *[a-z_][\w.-]*:\s*\n +(?:- )?[\w.-]+:")
"""The start of YAML. Lines such as "city: Leeds" alone are a form, and no code."""
_SYMBOL = re.compile(r"\w_\w|[=\\{}]|\$[A-Za-z({]|%>%|&&|::|->|\b0x\w")
_STRING_OR_COMMENT = re.compile(r"""(?<=[=(,:] )(["']).*?\1|(?:^| )(?:#|//|/\*) .*""")
"""Words that make no line prose: strings and comments."""
_LINE = re.compile(r"[^\r\n]+")
_SETTING = re.compile(r"(?:- )?[a-z_][\w.-]*:(?: \S+)?$")


def blocks(text: str) -> list[CharRange]:
    """Return the ranges of whole lines of code. People put documents between fences too, and those are no code."""
    lines = [(line.start(), line.start() + len(line[0].rstrip())) for line in _LINE.finditer(text) if line[0].strip()]
    is_code = [_is_code(text[start:end]) or bool(_NESTED.match(text, start)) for start, end in lines]
    for order in (range(1, len(lines)), range(len(lines) - 2, -1, -1)):
        for number in order:
            is_code[number] |= is_code[number - order.step] and _continues_code(text[slice(*lines[number])])
    found = [line for line, own in zip(lines, is_code, strict=True) if own]
    marked = blanked(text, found, "\0")
    for fence in _FENCE.finditer(text):
        body = fence.span("body")
        share = marked.count("\0", *body) / max(1, len(fence["body"]))
        if (fence["language"] or "").lower() not in _PROSE_LANGUAGES or share > 1 / 3:
            found.append(body)
    return merged(found)


def inline(text: str) -> list[CharRange]:
    """Return the code inside sentences: calls, commands, links, paths, and whatever stands between backticks."""
    unfenced = _FENCE.sub(lambda fenced: fenced[0].replace(fenced["fence"], " " * len(fenced["fence"])), text)
    return [found.span() for found in _INLINE.finditer(unfenced)]


def code_ranges(text: str) -> list[CharRange]:
    """Return all the code in a text."""
    return merged([*blocks(text), *inline(text)])


def prose_in(text: str, start: int, end: int) -> list[CharRange]:
    """Return the runs of ordinary words in a block of code, as comments and messages have them."""
    return [found.span() for found in _PROSE.finditer(text, start, end)]


def _is_code(line: str) -> bool:
    if _SESSION_OR_LOG.match(line := line.strip()):
        return True
    if _mostly_prose(_STRING_OR_COMMENT.sub("|", _INLINE.sub("|", line))):
        return False
    has_symbols = len(_SYMBOL.findall(line)) > 2
    return bool(has_symbols or _CODE_LINE.match(line) or re.match(_COMMAND, line) or _CODE_END.search(line[-200:]))


def _continues_code(line: str) -> bool:
    """Return whether a line is code if its neighbour is: indented, a comment, a setting, a number or symbols."""
    if line.startswith(("  ", "\t", "# ", "-- ")) or line.isdecimal() or _SETTING.match(line):
        return True
    return not _mostly_prose(line) and len(re.findall(r"[_=/\\()\[\]{}<>|*$;]|\w\.\w", line)) > 1


def _mostly_prose(line: str) -> bool:
    return 2 * sum(len(run) for run in _PROSE.findall(line)) > len(line)
