"""The command lines of MIOpen's test_conv2d and test_conv3d."""

import re
from dataclasses import replace

from miotriage.formats.invocation import (
    VARIABLE,
    InvalidCommand,
    Invocation,
    list_variables,
    parse_integer,
    require_no_variables,
)
from miotriage.formats.scanner.arguments import ArgumentScanner, Command, CommandParser, reject_unknown_flags
from miotriage.formats.syntaxes import miopen
from miotriage.formats.syntaxes.miopen_flags import CONV_FLAGS

PROGRAM = re.compile(r"test_(?:immed_)?conv[23]d\w*")
_BASES = {"--float": "conv", "--half": "convfp16", "--bfloat16": "convbfp16", "--int8": "convint8"}
_DISABLE = ("--disable-forward", "--disable-backward-data", "--disable-backward-weights")
_LAYOUTS = ("--in_layout", "--fil_layout", "--out_layout")
_SIZES = "input weights batch_size input_channels output_channels spatial_dim_elements filter_dims"
_OTHERS = "pads_strides_dilations trans_output_pads group-count cmode pmode double verbose"
FLAGS = {*_BASES, *_DISABLE, *_LAYOUTS, *(f"--{name}" for name in f"{_SIZES} {_OTHERS}".split())}


class _FlagValues(dict[str, list[str]]):
    """Each flag with the values after it."""

    def get_integers(self, flag: str, count: int) -> list[int]:
        if flag not in self:
            raise InvalidCommand(f"the shape is incomplete: give --input and --weights, or {flag}")
        require_no_variables(self[flag][:count])
        values = [value for value in self[flag] if not VARIABLE.fullmatch(value)]
        if len(values) != count:
            raise InvalidCommand(f"{flag} takes {count} {'number' if count == 1 else 'numbers'}, not {len(values)}")
        return [parse_integer(flag, value) for value in values]

    def get_text(self, flag: str, default: str) -> str:
        if self.get(flag) == []:
            raise InvalidCommand(f"{flag} has no value")
        return self.get(flag, [default])[0]


def _parse_command(command: Command) -> Invocation:
    """Translates the command to MIOpenDriver flags, whose modes, layouts and validation it shares."""
    argv, lists = command.argv, _FlagValues()
    for token in argv[1:]:
        if token.startswith("--"):
            lists[token] = values = []
        else:
            values.append(token)
    if not lists.keys() & {"--input", "--weights", "--batch_size", "--input_channels"}:
        raise InvalidCommand(f"{argv[0]} without a shape runs its built-in convolutions; give --input and --weights")
    if "--double" in lists:
        raise InvalidCommand("--double is not supported")
    mask = sum(1 << bit for bit, flag in enumerate(_DISABLE) if flag not in lists)
    if not mask:
        raise InvalidCommand("all three directions are disabled")
    rank = 3 if "conv3d" in argv[0] else 2
    transposed = lists.get_text("--cmode", "conv").lower().startswith("trans")
    flags: dict[str, object] = {"-F": mask, "-_": rank, "-m": "trans" if transposed else "conv"}
    flags |= {"-z": lists.get_text("--pmode", "default").lower(), **_create_shape_flags(lists, rank, transposed)}
    flags |= {flag: lists.get_text(flag, "") for flag in _LAYOUTS if flag in lists}
    base = next((base for flag, base in _BASES.items() if flag in lists), "conv")
    invocation = miopen.parse_arguments([base, *(str(token) for pair in flags.items() for token in pair)])
    reject_unknown_flags(argv, FLAGS, CONV_FLAGS)
    unknown = [f"the unknown flag {flag} is ignored" for flag in lists if flag not in FLAGS]
    return replace(invocation, notes=(*unknown, *invocation.notes), empty_variables=list_variables(argv))


_PARSER = CommandParser(_parse_command, is_positional=True)


def scan_command(text: str, start: re.Match[str]) -> Command | None:
    if start["extra"] is not None or not PROGRAM.fullmatch(start["token"]):
        return None
    scanner = ArgumentScanner(text, start)
    while token := scanner.peek_token():
        is_value = scanner.argv[-1].startswith("--") and token[0].isalpha()
        if re.fullmatch(r"\d+(,\d+)*,?", token):
            scanner.argv += re.findall(r"\d+", token)
            scanner.skip_token()
        elif not (is_value or re.match(r"--\w|\$|-?\d+(?![\d.>])", token)) or not scanner.take_value():
            break
    return scanner.create_command(_PARSER) if len(scanner.argv) > 1 and scanner.argv[1].startswith("--") else None


def _create_shape_flags(lists: _FlagValues, rank: int, transposed: bool) -> dict[str, int]:
    groups = max(1, *lists.get_integers("--group-count", 1)) if "--group-count" in lists else 1
    if "--input" in lists:
        n, c, *image = lists.get_integers("--input", rank + 2)
    else:
        n, c = *lists.get_integers("--batch_size", 1), *lists.get_integers("--input_channels", 1)
        image = lists.get_integers("--spatial_dim_elements", rank)
    if "--weights" in lists:
        outer, inner, *filter_sizes = lists.get_integers("--weights", rank + 2)
        k, implied_channels = (inner * groups, outer) if transposed else (outer, inner * groups)
        if implied_channels != c:
            raise InvalidCommand(
                f"--weights and --group-count imply {implied_channels} input channels, but the input has {c}"
            )
    else:
        (k,), filter_sizes = lists.get_integers("--output_channels", 1), lists.get_integers("--filter_dims", rank)
    per_axis = {"in": image, "fil": filter_sizes}
    if "--pads_strides_dilations" in lists:
        steps = lists.get_integers("--pads_strides_dilations", 3 * rank)
        per_axis |= {"pad": steps[:rank], "conv_stride": steps[rank : 2 * rank], "dilation": steps[2 * rank :]}
    if "--trans_output_pads" in lists:
        per_axis["trans_output_pad"] = lists.get_integers("--trans_output_pads", rank)
    flags = {"-n": n, "-c": c, "-k": k, "-g": groups}
    for stem, sizes in per_axis.items():
        flags |= {f"--{stem}_{axis}": size for axis, size in zip("dhw"[-rank:], sizes, strict=True)}
    return flags
