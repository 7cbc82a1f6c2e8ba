"""The names, the defaults and the parser of MIOpenDriver's flags."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from miotriage.formats.invocation import InvalidCommand, format_excerpt, parse_integer, require_no_variables

FLAG = re.compile(r"--[A-Za-z]\w*(?:-\w+)*|-[A-Za-z_!@$#^%~&?]")
# A flag and its value without whitespace. The driver misparses it, but the intent is unambiguous.
ATTACHED_VALUE = re.compile(r"(--[A-Za-z]\w*|-[A-Za-z])=(.+)|(-[A-Za-z])(\d+)")


class FlagTable(NamedTuple):
    names: dict[str, str]  # every spelling, dashes included, to the long name
    defaults: dict[str, str]
    run_control: frozenset[str]  # the long names that change neither the problem nor its kernel


def _create_table(problem: str, run_control: str, **old_names: str) -> FlagTable:
    rows = [row.split() for row in re.split(r"[,\n]", problem + run_control) if row.strip()]
    names = {spelling: name for letter, name, _ in rows for spelling in (f"-{letter}", f"--{name}")}
    names |= {f"--{old}": name for old, name in old_names.items()}
    controls = frozenset(name for _, name, _ in rows if name in run_control.split())
    return FlagTable(names, {name: default for _, name, default in rows}, controls)


# Letter, long name and default.
CONV_FLAGS = _create_table(
    """
    n batchsize 100, c in_channels 3, k out_channels 32, g group_count 1
    ! in_d 32, H in_h 32, W in_w 32
    @ fil_d 3, y fil_h 3, x fil_w 3
    $ pad_d 0, p pad_h 0, q pad_w 0
    # conv_stride_d 1, u conv_stride_h 1, v conv_stride_w 1
    ^ dilation_d 1, l dilation_h 1, j dilation_w 1
    % trans_output_pad_d 0, Y trans_output_pad_h 0, X trans_output_pad_w 0
    _ spatial_dim 2, I in_layout NCHW, f fil_layout NCHW, O out_layout NCHW
    F forw 0, m mode conv, z pad_mode default, b bias 0, M math_type 1
    Z tensor_vect 0, L vector_length 1, U in_cast_type -1, R wei_cast_type -1, T out_cast_type -1
    s search 0, & tuning_policy 0, J use_hip_graph 0
    """,
    """
    S solution -1, V verify 1, t time 0, i iter 10, w wall 0, G gpualloc 0
    d in_data -, e weights -, a in_bias -, D dout_data -, o dump_output 0, C verification_cache -
    r pad_val 0, P printconv 1, N init_output_nan 0, ~ gpubuffer_check 0
    """,
    conv_stride_0="conv_stride_h",
    conv_stride_1="conv_stride_w",
)
GEMM_FLAGS = _create_table(
    """
    m a_h 256, k a_w 256, n b_w 256, b batch_count 1
    C isColMajor 0, u transA 0, v transB 0, A alpha 1, B beta 0, F forw 1
    """,
    "V verify 0, t time 0, i iter 10",
)


class Flags:
    """The flag values of one command by long name. A repeated flag overrides the earlier value."""

    def __init__(self, argv: Sequence[str], table: FlagTable) -> None:
        self.values: dict[str, str] = {}
        self.notes: list[str] = []
        self.unknown: list[str] = []
        self._table = table
        self._spelling: dict[str, str] = {}
        remaining = iter(argv)
        for token in remaining:
            if token in table.names or FLAG.fullmatch(token):
                self._set_flag(token, next(remaining, ""))
            elif attached := ATTACHED_VALUE.fullmatch(token):
                flag, value = filter(None, attached.groups())
                self.notes.append(f"MIOpenDriver needs a space between {flag} and its value; read as if it had one")
                self._set_flag(flag, value)
            elif not token.strip("-"):
                raise InvalidCommand("the command is cut off in the middle of a flag")
            else:
                raise InvalidCommand(f"{format_excerpt(token)} is not a flag, but a flag is expected here")
        require_no_variables(self.values.values())

    def _set_flag(self, flag: str, value: str) -> None:
        if not value or (value[0] == "-" and FLAG.fullmatch(value)):
            raise InvalidCommand(f"{flag} has no value")
        name = self._table.names.get(flag)
        if name is None:
            self.unknown.append(flag)
            self.notes.append(f"the unknown flag {flag} is ignored")
        elif "$" not in value or name not in self._table.run_control:
            self.values[name] = value
            self._spelling[name] = flag

    def get_text(self, name: str) -> str:
        return self.values.get(name) or self._table.defaults[name]

    def get_integer(self, name: str) -> int:
        if name in self.values:
            return parse_integer(self._spelling[name], self.values[name])
        return int(self._table.defaults[name])

    def get_float(self, name: str) -> float:
        try:
            return float(self.get_text(name))
        except ValueError:
            raise InvalidCommand(
                f"{self._spelling[name]} must be a number, not {format_excerpt(self.get_text(name))}"
            ) from None
