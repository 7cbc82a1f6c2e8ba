"""Tables with one parameter a column: Markdown, CSV, tab-separated or aligned with spaces."""

import csv
import re
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import product

from miotriage.errors import UsageError
from miotriage.formats.collector import Collector
from miotriage.formats.invocation import InvalidCommand, format_excerpt, parse_integer
from miotriage.formats.line_reader import LineReader, ScanContext
from miotriage.formats.scanner.text import REPLACEMENT, UNDECODABLE
from miotriage.formats.syntaxes import miopen
from miotriage.formats.syntaxes.miopen_flags import CONV_FLAGS, GEMM_FLAGS
from miotriage.formats.syntaxes.unsupported import UnsupportedSyntax
from miotriage.problems import Case, Gemm

_K_COLUMN = re.compile(r"[kK](?<![A-Za-z0-9].)(?![A-Za-z0-9])")
_HEIGHT_OR_M_COLUMN = re.compile(r"[hm](?<![a-z0-9].)(?:i|eight)?(?![a-z0-9])", re.IGNORECASE)
_MAX_BUFFERED_ROWS = 1000  # buffered until a caption below the table; more rows use only the text above
_MAX_OTHER_LINES = 5  # between two rows of one table, after which a row must fit exactly
_MAX_ADJACENT_LINES = 8  # of text that may describe the rows
_MAX_RECORD_LINES = 100  # of a CSV record with line breaks in quoted cells


def _parse_aliases(text: str) -> dict[str, str]:
    return {alias: entry.split()[0] for entry in text.split(",") for alias in entry.split()}


# Each entry is a column's canonical name followed by its aliases.
_COMMON = "dtype type data_type datatype precision prec, count calls call_count, name layer"
_CONV_COLUMNS = {name: name for name in CONV_FLAGS.defaults if name not in CONV_FLAGS.run_control} | _parse_aliases(
    """batchsize n batch batch_size bs, in_channels c cin c_in ic input_channels,
    out_channels k cout c_out oc output_channels,
    group_count g group groups, in_d d di ! depth, in_h h hi height input_h input_height in_height,
    in_w w wi width input_w input_width in_width, fil_d z @ filter_d kernel_d,
    fil_h y filter_h filter_height kernel_h kh, fil_w x filter_w filter_width kernel_w kw,
    pad_d $, pad_h p ph py padding_h, pad_w q pw px padding_w,
    conv_stride_d stride_d, conv_stride_h u stride_h sh sy, conv_stride_w v stride_w sw sx,
    dilation_d ^, dilation_h l, dilation_w j, fil filter kernel kernel_size filter_size, pad pads padding,
    conv_stride stride strides, dilation dilations, forw direction dir, mode m, bias b, layout,"""
    + _COMMON
)
_CASE_SENSITIVE_COLUMNS = {"F": "forw", "f": "fil_layout", "I": "in_layout", "O": "out_layout", "_": "spatial_dim"}
_GEMM_COLUMNS = {
    name.lower(): name for name in GEMM_FLAGS.defaults if name not in GEMM_FLAGS.run_control
} | _parse_aliases("a_h m, b_w n, a_w k, batch_count b batch, transA trans_a, transB trans_b," + _COMMON)
_SIZES = {"batchsize", "in_channels", "out_channels", "in_h", "in_w", "fil_h", "fil_w", "a_h", "a_w", "b_w"}
_REQUIRED_COLUMNS = {"conv": {"in_channels", "out_channels", "in_h", "in_w"}, "gemm": {"a_h", "a_w", "b_w"}}
_SUMMARIES = {"total", "totals", "grand total", "sum", "average", "avg", "mean", "geomean"}
_EVERY_AXIS = ("fil", "pad", "conv_stride", "dilation")
_TYPES = _parse_aliases(
    "fp32 float32 float f32, fp16 float16 half f16 hgemm, bf16 bfloat16 bfp16, int8 i8, fp8, bf8 bfp8, tf32"
)
_TYPES |= miopen.BASE_ARGUMENTS
_DIRECTIONS = _parse_aliases(
    """1 f fwd forward fprop, 2 b bwd bwd_data bwdd backward_data dgrad, 0 all,
    4 w wrw bwd_weight bwd_weights bwdw backward_weight backward_weights wgrad"""
)
_TYPE_IN_TEXT = re.compile(
    r"(?<![a-z\d])(?:conv)?(fp(?:4|6|8|16|32|64)|f(?:16|32|64)|bfp?(?:8|16)|tf32|b?float(?:16|32|64)|int[48]"
    r"|float8(?:_e\dm\d\w*)?|e4m3|e5m2|mxfp[468]|[hdcz]gemm|(?:half|double)(?=[ -]prec))(?![a-z\d])"
)
# Columns without a reader whose values change the problem, by their name without case or punctuation.
_PROBLEM_COLUMN = re.compile(
    r"ld[a-d]|\w*(?:d|data)type|(?:[a-dxwy]|in|out|input|output|weight|compute|acc)type|stride\w*|\w+stride[a-dhw]?"
    r"|\w*layout[abc]?|\w*trans(?:pose|posed)?[a-dy]?|t[ab]|op[ab]|(?:left|right|output|out)?pad(?:ding)?\w{0,6}"
    r"|dil(?:ation)?[dhwxy]?|(?:num|n)?groups?(?:count|size)?|groupedgemm|(?:has|use)?bias(?:vector)?|scale[a-d]{1,2}"
    r"|activation\w*|epilogue|bpreshuffle|batch(?:size|count)|bs|(?:kernel|filter|fil|k|f)(?:size)?[dhwxy]|[rs]|ndim"
    r"|(?:memory)?format|(?:kernel|filter)(?:shape|dims)"
)
_NEUTRAL_CELLS = {"", "-", "0", "false", "none", "no"}
_SHAPE_COLUMN = re.compile(r"(?<![a-z])([mnk]) ?[x\u00d7*,/] ?(?!\1)([mnk]) ?[x\u00d7*,/] ?(?!\1|\2)[mnk](?![a-z])")
_SIZE_NAME = re.compile(r"[mnk](?<![a-wyz\d].)(?![a-wyz\d])|channels|cout|c_out|weight|filter|shape")
_SIZE_IN_HEADING = re.compile(r"\b([MNK]) ?= ?\d")
_ALIGNED_SIZE_COLUMN = re.compile(r"[MNK](?<!\S.)(?:  |$)")
_HTML_CELL = re.compile(r">\s*(\w+)\s*</(?:t[hd]|b|strong)>")
# Properties in a caption that are not applied to the rows, each with the operation and the column that can state it.
_UNREAD_IN_TEXT = (
    ("conv gemm", "bias", r"bias"),
    ("conv gemm", "", r"(?:leaky ?)?relu|gelu|silu|sigmoid|tanh"),
    ("conv", "group_count", r"depth-?wise"),
    ("gemm", "transA", r"trans_?a|a (?:is )?transposed|transposed a|t[nt] layout|layout:? t[nt]"),
    ("gemm", "transB", r"trans_?b|b (?:is )?transposed|transposed b|[nt]t layout|layout:? [nt]t"),
    ("gemm", "isColMajor", r"col(?:umn)?[ -]major"),
    ("gemm", "batch_count", r"batch(?:[ _]count)?(?: is | of | ?[=:] ?| )(?!1\b)\d+"),
)
_LAYOUT_IN_TEXT = re.compile(r"(?<![a-z])(nchw|nhwc|ncdhw|ndhwc|chwn)(?![a-z])")
_CHANNELS_LAST_IN_TEXT = re.compile(r"channels[ _-]last")
_TRANSPOSED_IN_TEXT = re.compile(r"(?<!non-)(?<!not )\b(?:transposed? ?conv|conv_?transpose|deconv)")
_FILTER_IN_TEXT = re.compile(r"(?<![\dx])(\d{1,2}(?:x\d{1,2}){1,2}) (?:filter|conv)")
_TENSOR_TABLE_COLUMNS = (
    re.compile(r"(?:input|in|x)(?:shape|size|dims)?"),
    re.compile(r"(?:weights?|filter)(?:shape|size|dims)?|(?:w|kernel)(?:shape|size|dims)"),
    re.compile(r"\w*(?:shape|dims)|(?:stride|pad)\w*"),  # `input` and `filter` alone are common in other tables
)
_SIZE_IN_TEXT = re.compile(r"\b(stride|dilation|pad|padding|batch size|batch|groups)(?: is | of | ?= ?| )(\d+)\b(?!x)")


def _split_cells(line: str, delimiter: str) -> list[str]:
    line = line.lstrip("> ")
    if delimiter == " ":
        cells = [token for token in re.sub(r"(?<=\d) [mu]s\b", "", line).lstrip("#").split() if token[0] != "("]
    elif delimiter == "|":
        cells = line.strip().removeprefix("|").removesuffix("|").split("|")
    else:
        cells = next(csv.reader([line[:100_000].replace("\n", " ")], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip(" \t*`'\"") for cell in cells]


def _normalize_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.replace("\\", "").strip(" -").lower())


def _parse_dtype(cell: str) -> str:
    if dtype := _TYPES.get(cell.lower().removeprefix("torch.")):
        return dtype
    raise InvalidCommand(f"the type {format_excerpt(cell)} is not supported")


def _find_types(text: str) -> list[str]:
    return [_TYPES.get(name, name) for name in _TYPE_IN_TEXT.findall(text)]


def _identify_conv_column(cell: str, header: Sequence[str]) -> str | None:
    cell = cell.lstrip("-")
    if cell in ("Y", "X") and cell.lower() in header:
        return CONV_FLAGS.names[f"-{cell}"]
    if cell.upper() in ("R", "S", "P", "Q") and _has_cudnn_letters(header):
        return {"R": "fil_h", "S": "fil_w"}.get(cell.upper())  # P and Q are the output
    if cell == "z":
        return "pad_mode"
    spellings = [_normalize_name(cell), *map(_normalize_name, re.split(r"[()]", cell)[:2])]  # also "N (batch)"
    spellings.append(_normalize_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cell)))  # and "StrideH"
    return _CASE_SENSITIVE_COLUMNS.get(cell) or next(filter(None, map(_CONV_COLUMNS.get, spellings)), None)


def _has_cudnn_letters(header: Sequence[str]) -> bool:
    """In lower case, r and s are also MIOpenDriver's, beside its y."""
    return {"R", "S"} <= set(header) or ({"r", "s"} <= set(header) and "y" not in header)


def _identify_columns(header: Sequence[str]) -> tuple[str, dict[str, int]] | None:
    """Returns the operation and the index of each recognized column."""
    conv_names = [_identify_conv_column(cell, header) for cell in header]
    gemm_names = [_GEMM_COLUMNS.get(_normalize_name(cell)) for cell in header]
    for op, names in (("conv", conv_names), ("gemm", gemm_names)):
        if _REQUIRED_COLUMNS[op] <= set(names):
            return op, {name: names.index(name) for name in names if name}
    return None


def parse_header(line: str, above: Sequence[str], collector: Collector, heading: str = "") -> "Table | None":
    """Returns a Table if `line` is a supported header. `above` is the preceding text."""
    lower = line.lower()  # fast path: most lines of a log are never split
    has_k_column = "out" in lower or "oc" in lower or "a_w" in lower or ("k" in lower and _K_COLUMN.search(line))
    if has_k_column and len(line) < 2000 and _HEIGHT_OR_M_COLUMN.search(line):
        for delimiter in "|\t;," if line.lstrip("> ").startswith("|") else "|\t;, ":
            if line.count(delimiter) >= 2:
                header = _split_cells(line, delimiter)
                if not any(map(str.isdecimal, header)) and (found := _identify_columns(header)):
                    return Table(*found, delimiter, header, list(above), collector, heading)
    return None


def is_unsupported_header(line: str, list_context: Callable[[], list[str]]) -> bool:
    """Whether `line` is the header of a table of convolutions or GEMMs that `parse_header` does not support."""
    if "</t" in line:  # HTML, possibly with one cell per line
        text = " ".join([*list_context(), line]).lower()
        return "k" in _HTML_CELL.findall(line.lower()) and not {"m", "c"}.isdisjoint(_HTML_CELL.findall(text))
    if "|" in line or "\t" in line or (", " not in line and ("," in line or ";" in line)):
        delimiter = max("|\t;,", key=lambda delimiter: min(line.count(delimiter), 2))
    elif line[:2] in ("M ", "N ", "K ") or ("  " in line and _ALIGNED_SIZE_COLUMN.search(line)):
        delimiter = " "
    else:
        return False
    if len(line) >= 2000 or not _SIZE_NAME.search(line.lower()):
        return False
    header = [cell.lower() for cell in _split_cells(line, delimiter)]
    if any(map(str.isdecimal, header)) or "command" in line.lower() or "cmd" in line.lower():
        return False
    names = {re.sub(r"[\W_]", "", cell) for cell in header}
    if {"inchannels", "outchannels"} <= names or {"cin", "cout"} <= names:
        return True
    if {"c", "k"} <= names and not names.isdisjoint({"hw", "hxw", "dhw", "dxhxw"}):
        return True
    if all(any(map(pattern.fullmatch, names)) for pattern in _TENSOR_TABLE_COLUMNS):
        return True
    if any(len(cell) < 40 and _SHAPE_COLUMN.search(cell) for cell in header):
        return True
    sizes = names & {"m", "n", "k"}
    stated = set("".join(_SIZE_IN_HEADING.findall(" ".join(list_context()))).lower()) if sizes else set()
    return len(stated) < 3 and len(sizes | stated) == 3 and (delimiter != " " or bool(stated))


def _parse_integer_cell(cell: str) -> str:
    """Converts an integer in a spreadsheet's number format to digits. Any other cell is unchanged."""
    if re.fullmatch(r"\d{1,3}([, ']\d{3})+|\d+[.,]0{1,2}", cell):
        return re.sub(r"[.,]0{1,2}$|[, ']", "", cell)
    if match := re.fullmatch(r"\d(?:[.,](\d{1,18}))?[eE]\+?0?(\d)", cell):
        if len(match[1] or "") < int(match[2]):
            raise InvalidCommand(f"{cell} may be rounded; save the column with all its digits")
        if (value := Decimal(cell.replace(",", "."))) == int(value):
            return str(int(value))
    return cell


def _has_open_quote(record: str, delimiter: str) -> bool:
    """Whether a quoted cell of the CSV record continues on the next line."""
    if delimiter in "| " or '"' not in record or len(record) > 100_000:
        return False
    rows = csv.reader([record.replace("\n", " "), "next line"], delimiter=delimiter, skipinitialspace=True)
    return len(list(rows)) == 1


class _TableReader(LineReader):
    def __init__(self, context: ScanContext) -> None:
        self._context = context
        self._table: Table | None = None
        self._prose: deque[str] = deque(maxlen=4)  # the latest lines, which may describe a table
        self._heading = ""  # the latest Markdown heading, which may name a table's type

    def read_line(self, number: int, line: str) -> str:
        if table := parse_header(line, self._prose, self._context.collector, self._heading):
            self._table, self.is_active = table, True
            return ""
        if is_unsupported_header(line, self._list_context):
            self._context.collector.skip_line(number, UnsupportedSyntax("each row of this table"))
        elif line.strip("` \t-=,;|"):
            self._prose.append(line)
            if line.startswith("#"):
                self._heading = line[:2000]
        return line

    def continue_block(self, number: int, line: str) -> bool:
        assert self._table
        is_row = self._table.take_line(number, line)
        self.is_active = not self._table.has_ended
        return is_row

    def finish_input(self) -> None:
        if self._table:
            self._table.flush_rows()

    def _list_context(self) -> list[str]:
        return [*self._prose, *self._context.list_size_assignments()]


create_line_reader = _TableReader


class Table:
    def __init__(
        self,
        op: str,
        columns: dict[str, int],
        delimiter: str,
        header: list[str],
        above: list[str],
        collector: Collector,
        heading: str,
    ) -> None:
        self._heading = heading
        self._op, self._columns, self._delimiter, self._width = op, columns, delimiter, len(header)
        self._ignored = [cell for index, cell in enumerate(header) if cell and index not in columns.values()]
        self._header = header
        # The indexes of columns that are not read, though they describe the problem.
        self._unsupported = [
            index
            for index, cell in enumerate(header)
            if index not in columns.values() and _PROBLEM_COLUMN.fullmatch(re.sub(r"[\W_]", "", cell.lower()))
        ]
        self._record: list[tuple[int, str]] = []  # the lines so far of a row with an open quote
        self._text = above[::-1]  # nearest first
        self._section_text: deque[str] = deque(maxlen=_MAX_ADJACENT_LINES)  # between earlier rows, nearest first
        self._short_line = ""  # directly below the rows: a section title if a row follows, else their caption
        self._collector = collector
        self._rows: list[tuple[int, list[str]]] = []
        self._other_lines = 0
        self._follows_row = True  # or the header, with no blank line between
        self.has_ended = False
        self._is_ambiguous = False  # below a line that may be prose, or the header of a table of another width

    def take_line(self, number: int, line: str) -> bool:
        """Returns False if `line` is not a row. More rows may follow unless `has_ended`."""
        is_distant = self._other_lines >= _MAX_OTHER_LINES
        if is_distant and line.count(self._delimiter) < self._width - 1:
            return False
        if self._record or (not is_distant and _has_open_quote(line, self._delimiter)):
            self._record.append((number, line))
            number, line = self._record[0][0], " ".join(text for _, text in self._record)
            if _has_open_quote(line, self._delimiter):
                if len(self._record) >= _MAX_RECORD_LINES:
                    self.flush_rows()
                return True
            self._record = []
        if not re.search(r"\w", line):
            self._follows_row &= "-" in line  # Markdown's rule below the header
            return True
        cells = _split_cells(line, self._delimiter)
        sizes = [cells[index] for name, index in self._columns.items() if name in _SIZES and index < len(cells)]
        numeric_count = sum(cell[:1].isdigit() for cell in sizes)
        if any(cell.lower().rstrip(":") in _SUMMARIES for cell in cells[:2]):
            return True
        has_width = len(cells) == self._width
        is_delimited_row = has_width and self._delimiter != " "
        if is_distant:
            fits = has_width and numeric_count == len(sizes)
        elif numeric_count >= 2:
            fits = has_width or not self._is_ambiguous
        else:  # a malformed row must not be classified as a header, which would drop the rows below it
            is_damaged = numeric_count or (self._follows_row and sum(map(bool, sizes)) >= 3)
            fits = is_delimited_row and bool(is_damaged) and not parse_header(line, (), self._collector)
        self._follows_row = fits
        if fits and not re.search(r"\s--?[A-Za-z]\w* \d|ckProfiler", line):
            if title := self._short_line:
                self._short_line = ""
                self.flush_rows()
                self._section_text.appendleft(title)
            self._rows.append((number, cells))
            self._other_lines, self._is_ambiguous = 0, False
            if len(self._rows) >= _MAX_BUFFERED_ROWS:
                self.flush_rows()
            return True
        is_introduction = line.rstrip(" *").endswith(":") or line.startswith("#")  # of something else
        may_be_header = len([cell for cell in cells if cell]) >= 3
        is_section = is_delimited_row and not may_be_header
        is_caption = self._other_lines == 0 and not is_introduction and not is_section
        is_short = is_caption and len(line) <= 40 and len(line.split()) <= 3 and not may_be_header
        if is_caption and not is_short and len(self._text) < _MAX_ADJACENT_LINES:
            self._text.append(line[:2000])
        self._is_ambiguous |= may_be_header
        is_other_header = may_be_header and (len(cells) == self._width or parse_header(line, (), self._collector))
        self._other_lines += 1
        # Far below the header, only delimiters distinguish a row from prose.
        self.has_ended = bool(is_other_header) or (self._delimiter == " " and self._other_lines >= _MAX_OTHER_LINES)
        if is_short:
            self._short_line = line[:2000]
        else:
            self.flush_rows()
            self._section_text.appendleft(line[:2000])
        return False

    def flush_rows(self) -> None:
        if self._record:
            self._collector.skip_line(self._record[0][0], InvalidCommand("a quoted cell has no closing quotation mark"))
            self._record = []
        if self._short_line and len(self._text) < _MAX_ADJACENT_LINES:
            self._text.append(self._short_line)
        self._short_line = ""
        if not self._rows:
            return
        if self._ignored:
            self._collector.add_note(f"these columns are not read: {', '.join(self._ignored)}", self._rows[0][0])
        variants = self._infer_defaults(self._rows[0][0])
        unread = self._find_unread_property()
        for (number, cells), assumed in product(self._rows, variants):
            try:
                if unread:
                    raise InvalidCommand(
                        f"the text beside the table has {format_excerpt(unread)}, but no column states it"
                    )
                self._read_row(number, assumed | self._parse_cells(number, cells) | self._find_type_cell(cells))
            except UsageError as error:
                self._collector.skip_line(number, InvalidCommand(self._replace_flag_names(str(error))))
        self._rows = []

    def _find_unread_property(self) -> str:
        text = "\n".join([*self._section_text, *self._text]).lower()
        for operations, column, pattern in _UNREAD_IN_TEXT:
            affirmed = rf"(?<!no )(?<!non-)(?<!without )\b(?:{pattern})\b(?! ?[=:] ?(?:n|0|false|none)\b)"
            if self._op in operations and column not in self._columns and (match := re.search(affirmed, text)):
                return match[0]
        return ""

    def _find_type_cell(self, cells: list[str]) -> dict[str, str]:
        """Without a type column, a cell of any other column that holds only a type gives the row's type."""
        if "dtype" in self._columns or not self._ignored:
            return {}
        others = (cell.lower() for index, cell in enumerate(cells) if index not in self._columns.values())
        types = {_TYPES.get(cell, cell) for cell in others if _TYPE_IN_TEXT.fullmatch(cell)}
        if len(types) > 1:
            raise InvalidCommand(f"the row names several types: {', '.join(sorted(types))}")
        return {"dtype": types.pop()} if types else {}

    def _replace_flag_names(self, message: str) -> str:
        """Rows are validated as MIOpenDriver's flags, which the table's author did not write."""

        def format_column(match: re.Match[str]) -> str:
            stem = match[1].rpartition("_")[0] if match[1].endswith(("_d", "_h", "_w")) else match[1].split("_")[-1]
            index = self._columns.get(match[1], self._columns.get(stem))
            return match[1] if index is None else f"column {self._header[index]}"

        return re.sub(r"(?<!\S)--(\w+)", format_column, message)

    def _infer_defaults(self, number: int) -> list[dict[str, str]]:
        """The column values that the adjacent text states. If it names two types, the rows are read with each."""
        choices: dict[str, list[str]] = {}
        for text in map(str.lower, [*self._section_text, *self._text]):
            stated = {"dtype": _find_types(text)}
            if self._op == "conv":
                stated["layout"] = [name.upper() for name in _LAYOUT_IN_TEXT.findall(text)]
                if not stated["layout"] and _CHANNELS_LAST_IN_TEXT.search(text):
                    stated["layout"] = ["NDHWC" if "in_d" in self._columns else "NHWC"]
                stated["mode"] = ["trans"] if _TRANSPOSED_IN_TEXT.search(text) else []
                if not self._columns.keys() & {"fil", "fil_h", "fil_w"}:
                    stated["fil"] = _FILTER_IN_TEXT.findall(text)
                stated |= {_CONV_COLUMNS[_normalize_name(token)]: [size] for token, size in _SIZE_IN_TEXT.findall(text)}
            for name, values in stated.items():
                if values and not any(name in column for column in self._columns.keys() - {"pad_mode"}):
                    choices.setdefault(name, list(dict.fromkeys(values)))
        if "dtype" not in self._columns and (types := _find_types(self._heading.lower())):
            choices.setdefault("dtype", list(dict.fromkeys(types)))
        if choices:
            listed = ", ".join(f"{name} {' and '.join(values)}" for name, values in choices.items())
            self._collector.add_note(f"from the text beside the table, its rows have {listed}", number)
        if "dtype" not in choices and "dtype" not in self._columns:
            self._collector.add_note("the table names no type, so a row without one is fp32", number)
        return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]

    def _parse_cells(self, number: int, cells: list[str]) -> dict[str, str]:
        last = max(self._columns.values())
        # Without delimiters, a missing or extra token shifts the following columns.
        may_be_shifted = self._delimiter == " " and len(cells) != self._width and last >= len(self._columns)
        if len(cells) <= last or any(cells[self._width :]) or may_be_shifted:
            raise InvalidCommand(f"the row has {len(cells)} cells, but the header has {self._width}")
        if any(REPLACEMENT in cell for cell in cells):
            raise InvalidCommand(f"the row {UNDECODABLE}")
        for index in self._unsupported:
            if index < len(cells) and cells[index].lower() not in _NEUTRAL_CELLS:
                raise InvalidCommand(f"column {self._header[index]} changes the problem, but is not supported")
        if "scaleAB" in self._header:
            raise InvalidCommand("aiter's tables, in which B is transposed, are not supported")
        values = {}
        for name, index in self._columns.items():
            cell = cells[index] if name == "name" else _parse_integer_cell(cells[index])
            if cell not in ("", "-"):
                values[name] = cell
            elif name in _SIZES or name in ("dtype", "forw"):
                raise InvalidCommand(f"the row has no value for column {self._header[index]}")
            elif name != "name":
                self._collector.add_note(f"an empty cell for {name} takes the default", number)
        return values

    def _read_row(self, number: int, values: dict[str, str]) -> None:
        name = values.pop("name", None)
        weight = max(1, parse_integer("count", values.pop("count", "1")))
        dtype = _parse_dtype(values.pop("dtype", "fp32"))
        invocation = miopen.parse_arguments(self._create_arguments(dtype, values))
        for problem in invocation.problems:
            if isinstance(problem, Gemm):  # MIOpenDriver's gemm has only two types; a table may have any
                problem = replace(problem, dtype=dtype, b_dtype=dtype, y_dtype="int32" if dtype == "int8" else dtype)
            self._collector.add_case(Case(problem, self._collector.source, number, name=name, weight=weight))
        for note in invocation.notes:
            self._collector.add_note(note, number)

    def _create_arguments(self, dtype: str, values: dict[str, str]) -> list[str]:
        if dtype == "tf32" and self._op == "conv":
            values["math_type"] = "0"
        bases = (name for name, each in miopen.BASE_ARGUMENTS.items() if each == dtype and name.startswith(self._op))
        base = next(bases, self._op)
        if "forw" in values and not values["forw"].isdecimal():
            if _normalize_name(values["forw"]) not in _DIRECTIONS:
                raise InvalidCommand(f"the direction must be fwd, bwd or wrw, not {format_excerpt(values['forw'])}")
            values["forw"] = _DIRECTIONS[_normalize_name(values["forw"])]
        if "in_d" in values and (values["in_d"], values.get("fil_d", "1")) != ("1", "1"):
            values.setdefault("spatial_dim", "3")
        shared = {}
        if layout := values.pop("layout", None):
            shared = dict.fromkeys(("in_layout", "fil_layout", "out_layout"), layout)
        for stem in values.keys() & _EVERY_AXIS:
            sizes = re.split(r"\s*[x\u00d7,]\s*", values.pop(stem).strip("()[]"))
            if len(sizes) not in (1, 3 if values.get("spatial_dim") == "3" or "in_d" in values else 2):
                raise InvalidCommand(f"{stem} has {len(sizes)} sizes, which does not fit the columns for the input")
            shared |= dict(zip((f"{stem}_{axis}" for axis in "whd"), (sizes[::-1] * 3)[:3], strict=True))
        for key in values.keys() & {"transA", "transB", "bias"}:
            values[key] = {"n": "0", "false": "0", "t": "1", "true": "1"}.get(values[key].lower(), values[key])
        return [base, *(token for name, value in (shared | values).items() for token in (f"--{name}", value))]
