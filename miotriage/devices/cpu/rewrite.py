"""The constructs that no macro can translate, rewritten in preprocessed source. Line numbers are kept."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

VARIABLES_SECTION = ".device_variables"

LITERAL = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'"""
_MARKER = re.compile(r'\n# (?P<line>\d+) "(?P<file>.*)"(?P<flags>.*)')
_CONSTRUCT = re.compile(
    rf"^#.*|{LITERAL}"
    r"|\b(?:(?P<device>__device__\b)"
    r"|(?P<noinline>__attribute__\s*\(\(\s*_*noinline_*\s*\)\))"
    r"|(?P<alignas>thread_local(?:\s+(?:static|extern|volatile))*\s+)alignas\s*\("
    r"|(?P<bounds>__launch_bounds__\s*\()"
    r"|(?P<vector>__attribute__\s*\(\(\s*__aligned__\(ext_vector_type\()"
    r"|(?P<assembly>(?:asm|__asm|__asm__)\b[\w\s]*\())",
    re.MULTILINE,
)
_PUNCTUATION = re.compile(rf"{LITERAL}|[(){{;]")
_NO_INSTRUCTION = re.compile(r'\s*""\s*[:)]')
_ALIGNMENT = re.compile(r"__attribute__\(\(aligned\(.*?\)\)\)|alignas\(.*?\)")
_DECLARATOR = re.compile(r"([\w\s:*<>,]+)(?:[;={]|\[(?!\[))")
_SYSTEM_HEADER_FLAG = "3"
_WIDE_TYPE = re.compile(
    r"^#.*|\b(?P<found>float4|u?int4|(?:double|u?long|u?longlong)[24]|_*(?:aligned|alignas|vector_size)_*|ExtendedVector)\b",
    re.MULTILINE,
)
_WIDE_SCALAR = r"(?:(?:const|unsigned|long)\s+|std::)*(?:long|double|size_t|u?int64_t|\w+\s*\*)\s*"
_PAIR_STRUCT = re.compile(
    rf"\b(?P<found>struct)\s*\w*\s*\{{\s*{_WIDE_SCALAR}\w+(?:\[2\]|\s*(?:,\s*\*?|;\s*{_WIDE_SCALAR})\w+);\s*\}}",
    re.MULTILINE,
)
_UNROLL = re.compile(r"^#pragma unroll *$(?=(?:\s*\n# \d.*)*\s*for\s*\([^;]*;\s*[^;\s])", re.MULTILINE)
_MAX_UNROLL_COUNT = 8
_NAMED_SIZE = re.compile(r"^ *(?!return|else)\w+ \w+\[(?P<size>[a-z_]\w*)\];", re.MULTILINE)
_DEVICE_CODE = re.compile(r"__(?:device__|global__|launch_bounds__)|<<<")
_LINE_MARKER = re.compile(r"^#.*", re.MULTILINE)
_TYPEDEF = re.compile(r"\btypedef\s+(?P<type>[^;()]+?)\s+(?P<name>\w+)\s*$")
_ALIAS = re.compile(r"\busing\s+(?P<name>\w+)\s*=(?P<type>[^;]+)$")
_UNTRACED = re.compile(r"MIOTRIAGE_UNTRACED\b")
_VOID_FUNCTION = re.compile(r"\bvoid\s+(?:MIOTRIAGE_UNTRACED\s+)?[\w:]+\s*\(")
_STATIC_STORAGE = re.compile(r"\b(?:static(?!\s+constexpr)|thread_local)\b")
_BRACE = re.compile(rf"{LITERAL}|[{{}}]")

Edit = tuple[int, int, str]


def rewrite_source(text: str, shims: Path) -> str:
    return apply_edits(text, _iter_edits(text, shims))


def convert_array_sizes(text: str, shims: Path) -> str:
    """In a template, clang takes an integral_constant as an array's size and g++ does not."""
    matches = (match for bounds in find_user_ranges(text, shims) for match in _NAMED_SIZE.finditer(text, *bounds))
    return apply_edits(text, ((*match.span("size"), f"long({match['size']})") for match in matches))


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    """Insertions at one position keep their order."""
    fragments: list[str] = []
    position = 0
    for start, end, replacement in sorted(edits, key=lambda edit: edit[:2]):
        # Newlines and line markers inside a construct are kept, to preserve the following line numbers.
        fragments += text[position:start], replacement, *re.findall(r"\n(?:#.*\n)?", text[start:end])
        position = end
    return "".join(fragments) + text[position:]


def translate_unroll_pragmas(text: str) -> str:
    """Honours `#pragma unroll` before the hooks are inserted, so that small arrays and repeated loads need none."""
    return _UNROLL.sub(f"#pragma GCC unroll {_MAX_UNROLL_COUNT}", text)


def duplicate_untraced_functions(text: str) -> str:
    """Gives each MIOTRIAGE_UNTRACED function a copy of its body without hooks, for the blocks that are not logged."""
    edits: list[Edit] = []
    for match in _UNTRACED.finditer(text):
        edits.append((*match.span(), ""))
        start = find_end(text, match.end(), "{;") - 1
        end = find_body_end(text, start)
        declaration = text[max(text.rfind(mark, 0, match.start()) for mark in ";{}") + 1 : start]
        # In a lambda, a result could change its type and a static variable would exist twice.
        if end and _VOID_FUNCTION.search(declaration) and not _STATIC_STORAGE.search(text, start, end):
            *_, marker = _MARKER.finditer(text, 0, start)
            line = int(marker["line"]) + text.count("\n", marker.end(), start) - 1
            copy = f"[&]() __attribute__((noinline, no_sanitize_thread)) {text[start:end]}"
            code = f'if (!::host::is_logging()) return {copy}();\n# {line} "{marker["file"]}"\n'
            edits.append((start + 1, start + 1, code))
    return apply_edits(text, edits)


def find_body_end(text: str, start: int) -> int | None:
    depth = 0
    for match in _BRACE.finditer(text, start) if text[start] == "{" else ():
        depth += (match[0] == "{") - (match[0] == "}")
        if depth == 0:
            return match.end()
    return None


def find_max_alignment(text: str, shims: Path) -> int:
    """The hooks report a struct of two 8-byte members as they do a float4, so only the source can distinguish them."""
    return 16 if _search_user_code(_WIDE_TYPE, text, shims) else 8


def has_pair_struct(text: str, shims: Path) -> bool:
    """Whether the user's code defines a struct of two 8-byte members without an alignment of its own."""
    return _search_user_code(_PAIR_STRUCT, text, shims)


def _search_user_code(pattern: re.Pattern[str], text: str, shims: Path) -> bool:
    return any(
        match["found"] for start, end in find_user_ranges(text, shims) for match in pattern.finditer(text, start, end)
    )


def find_user_ranges(text: str, shims: Path, *, with_system_headers: bool = False) -> list[tuple[int, int]]:
    """The parts of the text that are not from a shim. System headers count only if they have device code."""
    markers = list(_MARKER.finditer(text))
    device_headers = {
        marker["file"]
        for marker, end in zip(markers, [*(marker.start() for marker in markers[1:]), len(text)], strict=False)
        if with_system_headers and _DEVICE_CODE.search(text, marker.end(), end)
    }
    ranges, start = [], None
    for marker in markers:
        is_excluded = _SYSTEM_HEADER_FLAG in marker["flags"] and marker["file"] not in device_headers
        is_user_file = not is_excluded and not marker["file"].startswith(str(shims))
        if is_user_file and start is None:
            start = marker.end()
        elif not is_user_file and start is not None:
            ranges.append((start, marker.start()))
            start = None
    return ranges if start is None else [*ranges, (start, len(text))]


def _iter_edits(text: str, shims: Path) -> Iterator[Edit]:
    user_ranges, ranges = find_user_ranges(text, shims), find_user_ranges(text, shims, with_system_headers=True)
    for match in (match for bounds in ranges for match in _CONSTRUCT.finditer(text, *bounds)):
        start, after = match.span()
        if match["device"]:
            # Every kernel of the file keeps all its variables, in the same layout, so that they can be copied.
            attributes = f'__attribute__((used, no_reorder, section("{VARIABLES_SECTION}")))'
            yield start, after, attributes if _is_mutable_variable(text, start, after) else ""
        elif match["noinline"]:
            yield start, after, ""  # see MIOTRIAGE_ENTRY
        elif match["alignas"]:  # CUDA allows it after __shared__, where C++ takes no attribute of its own
            end = find_end(text, after, ")")
            yield match.end("alignas"), end, f"__attribute__((aligned({' '.join(text[after:end].split())}))"
        elif match["bounds"]:
            end = find_end(text, after, ")")
            yield start, end, ""
            body = find_end(text, end, "{;")
            if text[body - 1] == "{":
                yield body, body, f"::host::launch_bounds({' '.join(text[after:end].split())};"
        elif match["vector"]:
            yield from _translate_vector_typedef(text, start, after)
        elif match["assembly"] and any(first <= start < end for first, end in user_ranges):
            # This call fails to compile only if the kernel reaches it.
            call = "::host::compiler_barrier()" if _NO_INSTRUCTION.match(text, after) else "::host::inline_assembly()"
            yield start, find_end(text, after, ")"), call


def _translate_vector_typedef(text: str, start: int, after: int) -> Iterator[Edit]:
    count_end, end = find_end(text, after, ")"), find_end(text, text.index("(", start) + 1, ")")
    first, last = max(text.rfind(mark, 0, start) for mark in ";{}") + 1, text.find(";", end)
    declaration = _LINE_MARKER.sub(lambda marker: " " * len(marker[0]), text[first:start] + " " + text[end:last])
    if match := _TYPEDEF.search(declaration) or _ALIAS.search(declaration):
        element, count = (" ".join(part.split()) for part in (match["type"], text[after : count_end - 1]))
        vector = f"::host::ExtendedVector<{element}, ({count})>"
        yield min(first + match.start(), start), last, f"using {match['name']} = {vector}"


def _is_mutable_variable(text: str, start: int, after: int) -> bool:
    match = _DECLARATOR.match(_ALIGNMENT.sub("", text[after : text.find(";", after) + 1]))
    if not match or match[1].count("<") != match[1].count(">") or not match[1].strip():
        return False
    declaration = text[max(text.rfind(end, 0, start) for end in ";{}\n") + 1 : start] + match[1]
    constant = re.search(r"\bconst\b[^*]*$", declaration)
    return not constant and not re.search(r"\b(operator|constexpr|extern|thread_local|template|inline)\b", declaration)


def find_end(text: str, start: int, terminators: str) -> int:
    """The position after the first of `terminators` that is outside parentheses and literals."""
    depth = 0
    for match in _PUNCTUATION.finditer(text, start):
        if depth == 0 and match[0] in terminators:
            return match.end()
        depth += (match[0] == "(") - (match[0] == ")")
    return len(text)
