"""The commands that Batchyard runs in a user's container. They need a POSIX `sh`, and `tar` to copy."""

import secrets

DEFAULT_SHELL = ["sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"]

_START = """
fail() { printf '%s\\n' "$*" >&2; exit 2; }
command -v tar >/dev/null || fail "the container has no tar"
case $1 in
  /*) path=$1 ;;
  "~" | "~/"*) path=$HOME${1#?} ;;
  *) path=./$1 ;;
esac
"""

# GNU tar exits with 1 if a file grows while it is read, as a running job's logs do. The archive is whole.
_PACK = """
if [ -d "$path" ]; then
  cd -P "$path" || exit 2
  [ "$PWD" != / ] || fail "the whole root folder cannot be copied"
  tar -cf - -C .. "./${PWD##*/}"
elif [ -f "$path" ]; then
  tar -chf - -C "${path%/*}/" "./${path##*/}"
else
  fail "there is no file or folder $1"
fi || { [ $? = 1 ] && case $(tar --version 2>&1) in *"GNU tar"*) ;; *) exit 2 ;; esac; }
"""

# A container runtime may never report the end of a command that leaves much input unread. So after a failure,
# any output tells the sender to stop, and what is on its way is read.
_FINISH = """
finish() {
  code=$?
  [ -z "$stage" ] || rm -rf "$stage"
  [ $code = 0 ] || { echo; cat >/dev/null; }
  exit $code
}
stage=
trap finish EXIT
trap 'exit 2' HUP INT PIPE TERM
"""
# A broken connection looks like the end of input, which tar may accept. So only the archive's last member,
# `complete`, lets `item` be moved into place. A first pass finds any conflict before a file is replaced.
_UNPACK = """
merge() {
  if [ -d "$2" ] && [ ! -L "$2" ]; then
    [ -e "$3" ] || [ -L "$3" ] || { $1 "$2" "$3" || exit 2; return; }
    [ -d "$3" ] && [ ! -L "$3" ] || fail "$3 is not a folder, so a folder cannot replace it"
    for each in "$2"/* "$2"/.[!.]* "$2"/..?*; do
      if [ -e "$each" ] || [ -L "$each" ]; then merge "$1" "$each" "$3/${each##*/}"; fi
    done
  else
    [ ! -d "$3" ] || [ -L "$3" ] || fail "$3 is a folder, so a file cannot replace it"
    [ ! -e "$3" ] || [ -f "$3" ] || [ -d "$3" ] || fail "$3 is a device or a pipe, and cannot be replaced"
    $1 "$2" "$3" || exit 2
  fi
}
move() { { [ ! -d "$2" ] || rm "$2"; } && mv -f "$1" "$2"; }
case $path in */) mkdir -p "$path" || exit 2 ;; esac
if [ -d "$path" ]; then path=${path%/}/$2; fi
if [ -d "$path" ] && [ ! -L "$path" ]; then folder=$path; else folder=${path%/*}/; fi
[ -d "$folder" ] || fail "there is no folder $folder"
[ -w "$folder" ] || fail "the container's user may not write in $folder"
stage=${folder%/}/$3
mkdir "$stage" && tar -xof - -C "$stage" || exit 2
[ -e "$stage/complete" ] || fail "the archive was cut short"
merge : "$stage/item" "$path"
merge move "$stage/item" "$path"
"""


def pack_command(path: str) -> list[str]:
    """Prints a tar archive with one file or folder at its top. It follows a link only at `path` itself."""
    return ["sh", "-c", _START + _PACK, "sh", path]


def unpack_command(path: str, name: str) -> list[str]:
    """Puts the archive's `item` at `path` or, if that is a folder, in it under `name`."""
    return ["sh", "-c", _FINISH + _START + _UNPACK, "sh", path, name, f".batchyard-{secrets.token_hex(6)}"]
