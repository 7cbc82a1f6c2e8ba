"""The keys and digests of `Run.files`, which record what a run's results depend on.

A key is a path (a relative one starts at the target's directory), or `variable:`, `program:` or `setup:` and a name.
"""

import os
import re
import sys

VARIABLE = "variable:"
PYTHON_PREFIX = "setup:the Python environment"
CONTENT = "content:"  # before a large file's key: the digest of its entire content, which only `merge` compares
# The digest of a file that the target writes into its directory, or creates after a failed read.
GENERATED = "generated"
MTIME_SEPARATOR = ", changed at "
_INSTALLED = re.compile(
    r"/(?:site|dist)-packages/|^/(?:usr/)?lib(?:64)?/|^/(?:usr/local/(?:cuda|nvidia)|opt/rocm).*\.so[.\d]*$"
    rf"|^{re.escape(os.path.realpath(sys.base_prefix))}/(?:bin/python[.\d]*$|(?:bin/\.\./)?lib/)"
)
_LOCATION = re.compile(r".*(PATH|_DIR|_HOME|_VISIBLE_DEVICES)|HOME|USER|LOGNAME|PWD|TMPDIR|HOSTNAME|LD_PRELOAD")
SOURCE_FILE = re.compile(
    r".*\.(py|cuh?|hip|[ch](pp|xx)?|cc|hh|in[cl]|cl|[sS]|ptx|cubin|hsaco|so[.\d]*|json|ya?ml|toml"
    r"|[it]pp|def|in|j2|jinja2?|tm?pl|template|co|(fat)?bin|np[yz]|ini|cfg)"
)


def is_installed(path: str) -> bool:
    return _INSTALLED.search(path) is not None


def remove_mtime(digest: str) -> str:
    """The part of `digest` that is equal for identical installations on different machines."""
    return digest.partition(MTIME_SEPARATOR)[0]


def is_unchanged(stored_digest: str, current_digest: str) -> bool:
    """A stored stat signature may lack the sample."""
    return stored_digest in (current_digest, re.sub(r", sample \w+", "", current_digest))


def is_machine_specific(name: str) -> bool:
    """Shards may differ in such a variable: the files that it selects are compared instead."""
    return _LOCATION.fullmatch(name) is not None


def is_source_key(key: str) -> bool:
    """Whether `key`, of a journal's files, names a source file in the target's directory."""
    return not re.match(r"[/.]|\w+:", key) and SOURCE_FILE.fullmatch(key) is not None


def is_portable(key: str) -> bool:
    """Whether identical installations on different machines agree on the digest of `key`, apart from mtimes."""
    return key != PYTHON_PREFIX and not (key.startswith(VARIABLE) and is_machine_specific(key.removeprefix(VARIABLE)))


def describe_dependency(key: str) -> str:
    kind, _, name = key.partition(":")
    if kind in ("variable", "program"):
        return f"the {kind} {name}"
    return name if kind == "setup" else f"the target's source or a file that it loads ({key})"
