"""Values in a container's command line and environment, where nothing may take them for code."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from batchyard.manifests.field import show
from batchyard_jobflow.job_templates.references import Composed, Value


class _Interpreter(NamedTuple):
    """Patterns for its name and its options."""

    name: str
    runs_text: str
    takes_a_value: str  # such as `-o pipefail`
    takes_more_text: bool = False  # as in `-e one -e two`


_SHELL = _Interpreter(
    r"(r?ba|da|a|z|m?k)?sh", r"-[A-Za-z]*c[A-Za-z]*", r"[-+][A-Za-z]*[oO]|--rcfile|--init-file"
)
_INTERPRETERS = (
    _Interpreter(r"(i?python|pypy)[\d.]*", r"-[bBdEiIOPqRsSuvx]*c", r"-[bBdEiIOPqRsSuvx]*[WX]"),
    _Interpreter(
        r"node(js)?|perl|ruby|Rscript|julia",
        r"-[a-z]*[eEp]|--eval|--print",
        r"-[rIt]|--require|--import",
        True,
    ),
    _Interpreter(r"php[\d.]*", r"-r", r"-[cd]"),
)
_HERE_DOCUMENT = re.compile(r"(?<!<)<<(?!<)")
_PLAIN_WORD = re.compile(r"[\w./:=@%+,-]*")
_ARITHMETIC = "(("
_QUOTED = {"": '"${%s}"', "`": '"${%s}"', '"': "${%s}", "'": "'\"${%s}\"'"}
_PROBES = ("startupProbe", "readinessProbe", "livenessProbe")
_HOOKS = ("postStart", "preStop")


def with_values_as_data(container: dict[str, Any]) -> dict[str, Any]:
    lines = {key: _spliced(container[key]) for key in ("command", "args") if container.get(key) is not None}
    env = container.get("env") or []
    if not all(isinstance(each, list) for each in (*lines.values(), env)):
        return container  # admission says what is wrong with it
    if not lines.get("command"):
        _check_entry_points_script(lines.get("args", []))
    added: list[dict[str, str]] = []
    words = iter(_command_line([word for line in lines.values() for word in line], added))
    container = container | {key: [next(words) for _ in line] for key, line in lines.items()}
    container = _with_handlers(container, _PROBES, added, is_expanded=True)
    if isinstance(hooks := container.get("lifecycle"), dict):
        container["lifecycle"] = _with_handlers(hooks, _HOOKS, added, is_expanded=False)
    variables = [
        each | {"value": _escaped(each["value"])}
        if isinstance(each, dict) and isinstance(each.get("value"), Composed)
        else each
        for each in env
    ]
    return container | ({"env": variables + added} if variables or added else {})


def _check_entry_points_script(args: list[Any]) -> None:
    """An image's entry point may be any interpreter, so its script takes only values that need no quotes."""
    for position in _programs_among(["sh", *args], _SHELL):
        word = args[position - 1]
        if (
            isinstance(word, Composed)
            and not any(_programs_among(args[:position], _SHELL))
            and not word.whole
        ):
            for value in (each for each in word.parts if not isinstance(each, str)):
                if not _PLAIN_WORD.fullmatch(value.text):
                    word.place.fail(
                        f"would give {show(value.text)} to the image's entry point as part of a script; "
                        "name the shell in `command`, or put the value in `env`"
                    )


def _with_handlers(
    holder: dict[str, Any], keys: tuple[str, ...], variables: list[dict[str, str]], is_expanded: bool
) -> dict[str, Any]:
    """A probe or a hook runs its command with the container's variables."""
    holder = dict(holder)
    for key in keys:
        match holder.get(key):
            case {"exec": {"command": command} as action} if isinstance(words := _spliced(command), list):
                line = _command_line(words, variables, is_expanded)
                holder[key] = holder[key] | {"exec": action | {"command": line}}
    return holder


def _command_line(words: list[Any], variables: list[dict[str, str]], is_expanded: bool = True) -> list[Any]:
    """`is_expanded` says whether Kubernetes looks for `$(NAME)` in it."""
    scripts = set(_programs_among(words, _SHELL))
    programs = {position for each in _INTERPRETERS for position in _programs_among(words, each)}

    def written(position: int, word: Any) -> Any:
        if not isinstance(word, Composed):
            return word
        if position in scripts:
            return _script(word, variables)
        if position in programs and not all(isinstance(part, str) or _is_inert(part) for part in word.parts):
            word.place.fail("would run a value as code; put it in `env` or a further argument, and read it")
        return _escaped(word) if is_expanded else word.text

    return [written(position, word) for position, word in enumerate(words)]


def _spliced(line: Any) -> Any:
    """A list that is the whole line gives one word for each of its items."""
    if not isinstance(line, Composed):
        return line
    if line.whole and isinstance(line.whole.value, list):
        return [Composed((Value(each),), line.place) for each in line.whole.value]
    return [line]


def _programs_among(words: list[Any], interpreter: _Interpreter) -> Iterator[int]:
    """The positions of the texts that it is given to run."""
    is_named = is_flagged = is_options_value = False
    for position, word in enumerate(words):
        text = start = word if isinstance(word, str) else ""
        if isinstance(word, Composed):
            text, start = word.text, word.parts[0] if isinstance(word.parts[0], str) else ""
        is_skipped, is_options_value = is_options_value and not start.startswith("-"), False
        if is_skipped:
            continue
        if is_flagged and not (
            interpreter is _SHELL and re.fullmatch(r"[-+][-\w]*", start) and start == text
        ):
            yield position
            is_named, is_flagged = interpreter.takes_more_text, False
        elif is_named and start.startswith(("-", "+")):
            is_options_value = bool(re.fullmatch(interpreter.takes_a_value, text))
            if re.fullmatch(interpreter.runs_text, text):
                is_flagged = True
            elif interpreter is not _SHELL and re.match(interpreter.runs_text, start):
                yield position  # as in `--eval=TEXT`
        else:
            is_named = bool(re.fullmatch(interpreter.name, PurePosixPath(text).name))


def _script(script: Composed, variables: list[dict[str, str]]) -> str:
    """A shell gets each value through a variable, since it does not read what a variable holds."""
    text = ""
    for part in script.parts:
        if isinstance(part, str) or _is_inert(part):
            text += part if isinstance(part, str) else part.text
            continue
        if _HERE_DOCUMENT.search(text):
            script.place.fail("has a value after `<<`, where its quoting cannot be told; put it in `env`")
        if (
            context := _context(text)
        ) == _ARITHMETIC:  # here it does read it, and some shells allow no quotes
            if not re.fullmatch(r"-?[0-9]+", part.text):
                script.place.fail(f"has {show(part.text)} inside `((`, where a value must be a whole number")
            text += part.text
            continue
        name = f"BATCHYARD_VALUE_{len(variables)}"
        variables.append({"name": name, "value": part.text.replace("$", "$$")})
        text += _QUOTED[context] % name
    return text


def _context(script: str) -> str:
    """The innermost quote or arithmetic that is open at the end of this much of a script."""
    nesting = [""]  # quoting starts afresh inside `$(` and backticks
    tokens = re.compile(r"""\\.|\$?\(\(?|(?<!\S)#.*|['"`)]""")
    position = 0
    while match := tokens.search(script, position):
        token, inner, position = match[0], nesting[-1], match.end()
        if token == inner and token != _ARITHMETIC:
            nesting.pop()
        elif inner == "'" or (inner == '"' and token[0] in "#'()"):
            position = match.start() + 1
        elif token in ("'", '"', "`"):
            nesting.append(token)
        elif token in ("$((", "(("):
            nesting += [_ARITHMETIC] * 2
        elif token in ("$(", "("):
            nesting.append(inner if (token, inner) == ("(", _ARITHMETIC) else "")
        elif token == ")" and inner != "`" and len(nesting) > 1:
            nesting.pop()
    return nesting[-1]


def _is_inert(value: Value) -> bool:
    return isinstance(value.value, int | float)


def _escaped(text: Composed) -> str:
    """Kubernetes would expand `$(NAME)`."""
    return "".join(part if isinstance(part, str) else part.text.replace("$", "$$") for part in text.parts)
