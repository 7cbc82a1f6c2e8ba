import pytest

from miotriage.problems import Conv, Gemm

FIRST = Conv(dtype="fp16", direction="bwd_weight", n=2, c=1024, k=8, input=(7, 9), filter=(3, 1), layout="NHWC")
SECOND = Conv(dtype="fp16", direction="bwd_data", n=3, c=4, k=5, input=(6, 6), filter=(1, 1), layout="NHWC")
ROWS = ["W H c n k y x Direction ms", "9 7 1024 2 8 3 1 wrw 0.5", "6 6 4 3 5 1 1 bwd 1.5"]


def create_table(delimiter, left="", right=""):
    return "".join(f"{left}{row.replace(' ', delimiter)}{right}\n" for row in ROWS)


@pytest.mark.parametrize(
    "text",
    [
        *(f"FP16, NHWC:\n\n{create_table(delimiter)}" for delimiter in (",", ";", "\t", "   ", " | ", ", ")),
        "### convfp16\nAll NHWC.\n" + create_table(" | ", "> | ", " |").replace("ms |\n", "ms |\n> |--|:-:|\n"),
        create_table('","', '"', '"') + "\nThese are half precision, in NHWC.",
        "fp16 NHWC,,,\n" + create_table(",", ",", ",,").replace("0.5,,\n", "0.5,,\n,,,\n").replace("1024", '"1,024"'),
        "fp16 NHWC\n" + create_table("|").replace("0.5\n", "0.5\n...\nlater:\n") + "Total|13|1028|5|13|4|2||2.0\n",
        "fp16 NHWC\nbs,Cin,Cout,Hi,Wi,r,s,p,q,StrideH,dir\n2,1024,8,7,9,3,1,5,9,1,wgrad\n3,4,5,6,6,1,1,6,6,1,dgrad\n",
        "fp16 NHWC\n" + create_table(",").replace("0.5\n", "0.5\nthen, a day later, these\n"),
        "layout,dtype,-F,--batchsize,in_channels,out_channels,in_h,in_w,filter\n"
        "NHWC,half,4,2.0,1024,8,7,9,3x1\nnhwc,convfp16,2,3,4,5,6,6,1\n",
    ],
)
def test_forms_of_one_table(read_problems, text):
    assert read_problems(text) == [FIRST, SECOND]


def test_each_table_takes_the_text_nearest_to_it(read_problems):
    found = read_problems(f"{create_table(',')}\nbf16:\n{create_table(',')}\nfp16 at stride 2:\n{create_table(',')}")
    assert [(conv.dtype, conv.stride[0]) for conv in found[::2]] == [("fp32", 1), ("bf16", 1), ("fp16", 2)]


def test_another_table_is_not_read_under_the_old_header(read_problems):
    assert len(read_problems(create_table(",") + "\nGPU,CUs,MHz,GB,W,a,b,c,d\n1,2,3,4,5,6,7,fwd,9\n")) == 2


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("9,7,4,2", "4 cells"),
        ("9,7,1,024,2,8,3,1,wrw,0.5", "10 cells"),
        ("9,7,,2,8,3,1,wrw,1", "no value for column c"),
        ("9,7,4.5,2,8,3,1,wrw,1", "an integer"),
        ("9,7,4,2,8,3,1,up,1", "direction"),
    ],
)
def test_a_bad_row_does_not_affect_the_others(read_text, row, reason):
    reading = read_text(create_table(",").replace("\n6", f"\n{row}\n6"))
    assert len(reading.cases) == 2
    assert [(entry.line, reason in entry.reason) for entry in reading.skipped] == [(3, True)]


def test_names_counts_and_gemms(read_text):
    (case,) = read_text("layer,M,N,K,transB,calls\nfc1,2,3,4,T,9\n").cases
    assert (case.problem, case.name, case.weight) == (Gemm(m=2, n=3, k=4, trans_b=True), "fc1", 9)


def test_a_gemm_table_may_have_any_type(read_problems):
    found = read_problems("M,N,K,dtype\n2,3,4,torch.bfloat16\n2,3,4,int8\n")
    assert found == [Gemm(m=2, n=3, k=4, dtype="bf16"), Gemm(m=2, n=3, k=4, dtype="int8", y_dtype="int32")]


def test_columns_that_are_not_read_are_named(read_text):
    assert "input.txt:2: these columns are not read: ms" in read_text(create_table(",")).notes


def test_nothing_in_a_row_is_assumed_or_dropped_silently(read_text):
    reading = read_text("N,C,H,W,K,filter,stride,dir\n1,3,9,9,4,3,,fwd\n1,3,9,9,4,3x3x3,1,fwd\n")
    assert "input.txt:2: an empty cell for conv_stride takes the default" in reading.notes
    assert [(entry.line, "3 sizes" in entry.reason) for entry in reading.skipped] == [(3, True)]


def test_row_without_numbers_does_not_end_the_table(read_text):
    reading = read_text("M,N,K\n1,2,3\nn/a,n/a,n/a\n4,5,6\n")
    assert [case.problem.m for case in reading.cases] == [1, 4]
    assert [(entry.line, entry.reason) for entry in reading.skipped] == [(3, "column M must be an integer, not 'n/a'")]


def test_rows_far_below_the_header_are_read(read_problems):
    assert [gemm.m for gemm in read_problems("M,N,K\n1,2,3\n" + "warning: slow\n" * 20 + "4,5,6\n")] == [1, 4]
