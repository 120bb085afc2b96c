from hypothesis import given
from hypothesis import strategies as st

from boardfit_core.rknn_table import Row, read_tables

# As rknn-toolkit2 2.5.0 prints them, with narrower columns.
CONVERTER = r"""
D RKNN: [15:08:05.002]                Network Layer Information Table
D RKNN: [15:08:05.002] ---------------------------------------------------------------
D RKNN: [15:08:05.002] ID OpType DataType Target InputShape OutputShape Cycles(DDR/NPU/Total) RW(KB) FullName
D RKNN: [15:08:05.002] ---------------------------------------------------------------
D RKNN: [15:08:05.002] 0  InputOperator FLOAT16 CPU \ (1,3,16,24) 0/0/0 0 InputOperator:input
D RKNN: [15:08:05.002] 2  ConvRelu FLOAT16 NPU (1,3,16,24),(8,3,3,3) (1,8,16,24) 406/3456/3456 3 Conv:conv 1/Conv
D RKNN: [15:08:05.002] 3  Sin FLOAT16 CPU (1,8,16,24) (1,8,16,24) 0/0/0 6 Sin:act/Sin
D RKNN: [15:08:05.003]                Feature Tensor Information Table
D RKNN: [15:08:05.003] ID User Tensor DataType DataFormat OrigShape NativeShape | [Start End) Size
D RKNN: [15:08:05.003] 2  ConvRelu input NPU NC1HWC2 (1,3,16,24) (1,4,16,24,3) | 0x00000000 0x00000900 0x00000900
"""

LAYOUTS = {
    "Cycles(DDR/NPU/Total) RW(KB)": "7/8/{cycles} 12",
    "Cycles(DDR/NPU/Total) Time(us) MacUsage(%) WorkLoad(0/1/2) RW(KB)": "7/8/{cycles} {time} {usage} 9%/0%/0% 12",
    "DDR Cycles NPU Cycles Total Cycles Time(us) MacUsage(%) RW(KB)": "7 8 {cycles} {time} {usage} 12.50",
}

names = st.text("abcNPU019/._:#- é", min_size=1, max_size=150).map(str.strip).filter(bool)
rows = st.builds(
    Row,
    name=names,
    op=st.sampled_from(["Conv", "ConvExSwish", "exSoftmax13", "OutputOperator"]),
    target=st.sampled_from(["NPU", "CPU", "GPU"]),
    dtype=st.sampled_from(["int8", "float16"]),
    output_elements=st.integers(1, 10**6),
    cycles=st.integers(0, 10**10),
    time_us=st.integers(0, 10**7),
)


def test_the_converters_table_is_read_and_the_tables_after_it_are_not():
    assert read_tables(CONVERTER) == [
        [
            Row("input", "InputOperator", "CPU", "float16", 1152, 0, None),
            Row("conv 1/Conv", "ConvRelu", "NPU", "float16", 3072, 3456, None),
            Row("act/Sin", "Sin", "CPU", "float16", 3072, 0, None),
        ]
    ]


@given(
    tables=st.lists(st.lists(rows, min_size=1, max_size=4), min_size=1, max_size=3),
    layout=st.sampled_from(list(LAYOUTS)),
    usage=st.sampled_from(["", "\\", "4.34/0.00/0.00"]),
    prefix=st.sampled_from(["", "D RKNN: [05:07:06.566] ", "\x1b[1;33mD\x1b[0m RKNN: "]),
    gap=st.integers(1, 9),
    ending=st.sampled_from(["\n", "   \r\n"]),
)
def test_any_table_reads_back_whatever_its_columns_and_names(tables, layout, usage, prefix, gap, ending):
    lines = []
    for table in tables:
        lines += [
            "Network Layer Information Table",
            f"ID OpType DataType Target InputShape OutputShape {layout} FullName",
        ]
        for index, row in enumerate(table):
            figures = LAYOUTS[layout].format(cycles=row.cycles, time=row.time_us, usage=usage)
            cells = [index, row.op, row.dtype.upper(), row.target, "(1,3),...", f"(1,{row.output_elements})", figures]
            lines += [(" " * gap).join([*map(str, cells), f"{row.op}:{row.name}"]), "a line from another thread"]
        lines += ["Operator Time Consuming Ranking Table", "1 Conv INT8 NPU (1) (1) 5 not a layer"]
    timed = "Time" in layout
    expected = [[row if timed else row._replace(time_us=None) for row in table] for table in tables]
    assert read_tables("".join(prefix + line + ending for line in lines)) == expected


@given(st.integers(0, len(CONVERTER)), st.text("0123456789 /%.\\(),\nNPU", max_size=40))
def test_a_log_that_breaks_off_keeps_the_rows_before_the_break(cut, tail):
    whole_lines = CONVERTER[: CONVERTER.rfind("\n", 0, cut) + 1]
    before, after = (
        [row for table in read_tables(log) for row in table] for log in (whole_lines, CONVERTER[:cut] + tail)
    )
    assert after[: len(before)] == before
