"""Values in a container's command line and environment, where nothing may take them for code."""

import re
from itertools import count
from pathlib import PurePosixPath
from typing import Any

from batchyard_jobflow.job_templates.references import Composed, Value, as_text

_SHELL = re.compile(r"(ba|da|a|z|k)?sh"), re.compile(r"-[a-z]*c[a-z]*")
_INTERPRETERS = (
    (re.compile(r"python[\d.]*"), re.compile(r"-[A-Za-z]*c")),
    (re.compile(r"node|perl|ruby|Rscript|julia"), re.compile(r"-[a-z]*[eEp]|--eval")),
)
_TAKE_A_VALUE = re.compile(r"[-+][a-z]*[oO]|-[WX]")  # such as `-o pipefail`
_HERE_DOCUMENT = re.compile(r"(?<!<)<<(?!<)")


def with_values_as_data(container: dict[str, Any]) -> dict[str, Any]:
    lines = {key: _spliced(container[key]) for key in ("command", "args") if key in container}
    env = container.get("env") or []
    if not all(isinstance(each, list) for each in (*lines.values(), env)):
        return container  # admission says what is wrong with it
    words = [word for key in ("command", "args") for word in lines.get(key, ())]
    shell, program = _program_among(words, *_SHELL), [_program_among(words, *each) for each in _INTERPRETERS]
    added: list[dict[str, str]] = []

    def written(position: int, word: Any) -> Any:
        if not isinstance(word, Composed):
            return word
        if position == shell:
            return _script(word, added)
        if position in program and not all(isinstance(part, str) or _is_inert(part) for part in word.parts):
            word.place.fail("would run a value as code; put it in `env` or a further argument, and read it")
        return _escaped(word)

    positions = count()
    changed = {key: [written(next(positions), word) for word in line] for key, line in lines.items()}
    variables = [
        each | {"value": _escaped(each["value"])}
        if isinstance(each, dict) and isinstance(each.get("value"), Composed)
        else each
        for each in env
    ]
    return container | changed | ({"env": variables + added} if variables or added else {})


def _spliced(line: Any) -> Any:
    """A list that is the whole line gives one word for each of its items."""
    if not isinstance(line, Composed):
        return line
    if line.whole and isinstance(line.whole.value, list):
        return [Composed((Value(each),), line.place) for each in line.whole.value]
    return [line]


def _program_among(words: list[Any], names: re.Pattern[str], flag: re.Pattern[str]) -> int | None:
    """The position of the text that an interpreter is given to run."""
    texts = [each.text if isinstance(each, Composed) else as_text(each) for each in words]
    is_named = is_flagged = False
    for position, text in enumerate(texts):
        is_option = text.startswith(("-", "+")) and not isinstance(words[position], Composed)
        if not is_named:
            is_named = bool(names.fullmatch(PurePosixPath(text).name))
        elif is_option or _TAKE_A_VALUE.fullmatch(texts[position - 1]):
            is_flagged |= bool(flag.fullmatch(text))
        elif is_flagged:
            return position
        else:
            is_named = False
    return None


def _script(script: Composed, variables: list[dict[str, str]]) -> str:
    """A shell gets each value through a variable, since it does not read what a variable holds."""
    text = ""
    for part in script.parts:
        if isinstance(part, str) or _is_inert(part):
            text += part if isinstance(part, str) else part.text
            continue
        if _HERE_DOCUMENT.search(text):
            script.place.fail("has a value after `<<`, where its quoting cannot be told; put it in `env`")
        name = f"BATCHYARD_VALUE_{len(variables)}"
        variables.append({"name": name, "value": part.text.replace("$", "$$")})
        text += {"": '"${%s}"', '"': "${%s}", "'": "'\"${%s}\"'"}[_open_quote(text)] % name
    return text


def _open_quote(script: str) -> str:
    """The quote that is open at the end of this much of a script."""
    nesting = [""]  # quoting starts afresh inside `$(`
    tokens = re.compile(r"""\\.|\$\(|(?<!\S)#.*|['"()]""")
    position = 0
    while match := tokens.search(script, position):
        token, quote, position = match[0], nesting[-1], match.end()
        if quote and (token[0] == "#" or (quote == "'" and token != "'")):
            position = match.start() + 1
        elif token in ("'", '"') and quote in ("", token):
            nesting[-1] = "" if quote else token
        elif token == "$(" or (token == "(" and not quote):
            nesting.append("")
        elif token == ")" and not quote and len(nesting) > 1:
            nesting.pop()
    return nesting[-1]


def _is_inert(value: Value) -> bool:
    return isinstance(value.value, int | float)


def _escaped(text: Composed) -> str:
    """Kubernetes would expand `$(NAME)`."""
    return "".join(part if isinstance(part, str) else part.text.replace("$", "$$") for part in text.parts)
