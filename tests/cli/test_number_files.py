"""Numbers as people save them give the clean file's values, or an error that names the cause."""

import csv
import io
import json
import random
from pathlib import Path

import numpy as np
import pytest

from armnn_py import TensorInfo
from armnn_py.cli import main
from cli.test_cli import echoed, save_echo

VALUES = np.array([[0.5, -1.25, 3], [40, 0.05, 6.5]])
FORMS = {
    "plain": "0.5,-1.25,3\n40,0.05,6.5\n",
    "quoted": '"0.5","-1.25","3"\r\n"40","0.05","6.5"\r\n',
    "header": "width,height,depth\n0.5,-1.25,3\n40,0.05,6.5",
    "title": "Measurements of 2024,,\n,,\nx1,x2,x3\n0.5,-1.25,3\n\n40,0.05,6.5\n,,\n",
    "pandas": ",0,1,2\n0,0.5,-1.25,3\n1,40,0.05,6.5\n",
    "pandas with names": ",a,b,c\n0,0.5,-1.25,3\n1,40,0.05,6.5\n",
    "decimal commas": "0,5;-1,25;3\n40;0,05;6,5\n",
    "quoted decimal commas": '"0,5","-1,25",3\n40,"0,05","6,5"\n',
    "tabs": "0,5\t\N{MINUS SIGN}1,25\t3\n40\t0,05\t6,5\n",
    "excel": "sep=;\n0.5;-1.25;3;\n40;0.05;6.5;\n",
    "savetxt": "# a b c\n5.0e-01  -1.25e+00 3.0e+00\n 4.0e+01 5.0e-02 6.5e+00\n",
    "json": json.dumps(VALUES.tolist(), indent=1),
    "json object": json.dumps({"inputs": VALUES.tolist()}),
    "printed": str(VALUES),
    "repr": repr(VALUES.astype(np.float32)),
}


def values_of(cli, text, shape, encoding="utf-8"):
    save_echo(TensorInfo(shape))
    Path("x.csv").write_bytes(text.encode(encoding))
    return echoed(cli, "--input x.csv")


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_values(cli, form):
    for shape, encoding in (((2, 3), "utf-8"), ((None, 3), "utf-8-sig"), ((None, None), "utf-8")):
        np.testing.assert_allclose(values_of(cli, FORMS[form], shape, encoding), VALUES, 1e-6)


@pytest.mark.parametrize(
    ("text", "shape", "expected"),
    [
        ("1.5,\t2\n3,\t4", (2, 2), [[1.5, 2], [3, 4]]),
        ("1,2;3,4", (2,), [1.2, 3.4]),
        ("weight\n7,5\n1\n-2,25", (1, 3), [[7.5, 1, -2.25]]),
        ("7,5 -2,25", (2,), [7.5, -2.25]),
        ("1,2\n3,4", (None, 2), [[1, 2], [3, 4]]),
        ("1 2 3\n4 5\n6 7 8", (1, None), [[1, 2, 3, 4, 5, 6, 7, 8]]),
        ("1, 2,\n3, 4,\n", (1, 4), [[1, 2, 3, 4]]),
        ("value\n1\n2\n", (None,), [1, 2]),
        ("TRUE,FALSE", (2,), [1, 0]),
        ("0,1\n0.5,1.5", (2, 2), [[0, 1], [0.5, 1.5]]),
        ("[[[1, 2]], [[3, 4]]]", (None, None, None), [[[1, 2]], [[3, 4]]]),
    ],
)
def test_the_inputs_shape_decides(cli, text, shape, expected):
    np.testing.assert_allclose(values_of(cli, text, shape), expected, 1e-6, strict=False)


@pytest.mark.parametrize(
    ("text", "shape", "message"),
    [
        ("a,b\n1,2\n\n3,4O\n", (2, 2), "row 4, column 2: '4O' is not a number"),
        ("1,,3", (None,), "row 1, column 2: '' is not a number"),
        ("N/A\n1", (None,), "row 1, column 1: 'N/A'"),
        ("1\n#DIV/0!\n2", (None,), "row 2, column 1: '#DIV/0!'"),
        ("[1 2 ... 9]", (None,), "'...' is not a number"),
        ("1,2;3,4", (None,), "a comma may be a decimal mark"),
        ("1,2;3,4", (2, 2), "2 numbers do not fill"),
        ("0,5;1.5", (2,), "'0,5' is not a number"),
        ("0,5\n1\n2,5", (None,), "a comma may be a decimal mark"),
        ("0,5\n1,7", (2,), "4 numbers do not fill"),
        ('"1,234","5"', (2,), "'1,234' may mark decimals or thousands"),
        ("1,2,3\n4,5,6", (None, 2), "2 rows of 3 numbers, which do not fit"),
        ("1,2,3\n4,5,6", (3, 2), "has them the other way"),
        ("1,2\n3\n4,5,6", (None, 2), "row 2 has 1 numbers"),
        ("0,1\n0.5,1.5", (None, 2), "a header that numbers the columns"),
    ],
)
def test_what_is_unclear_is_an_error(cli, text, shape, message):
    save_echo(TensorInfo(shape))
    Path("x.csv").write_text(text)
    assert message in cli("run echo -c CpuRef --input x.csv", code=2)


@pytest.mark.parametrize(
    "title",
    [
        "width in cm", "height of it", "sepal length (cm)", "Sensor 1", "% wet", "(m) long", "weight; net",
        "size, in m", "größe", "BMI", "P1 value", "P3 1 1", "SIMPLE = T", "Name: x", "GIF89a", "DDS x",
    ],
)  # fmt: skip
def test_a_header_is_no_picture_and_no_delimiter(cli, title):
    for delimiter in ",;\t":
        for values in (VALUES, VALUES[:, :1]):
            rows = [[title, "2nd value", "mass in kg"][: values.shape[1]], *values.tolist()]
            csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
            np.testing.assert_allclose(values_of(cli, text.getvalue(), (None, values.shape[1])), values, 1e-6)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_only_utf8_is_read(cli, encoding):
    save_echo(TensorInfo((2,)))
    Path("x.csv").write_text("BMI größe\n1\n2", "utf-8")
    assert echoed(cli, "--input x.csv").tolist() == [1, 2]
    Path("x.csv").write_text("größe\n1\n2", encoding)
    assert "save it as UTF-8" in cli("run echo -c CpuRef --input x.csv", code=2)


def test_damaged_files_raise_nothing_else(cli):
    save_echo(TensorInfo((None, 3)))
    rng, codes = random.Random(0), set()
    for text in [*FORMS.values()] * 10:
        at = rng.randrange(len(text))
        Path("x.csv").write_text(
            text[:at] + rng.choice('\n,;"[ #-e') + text[at + rng.choice([0, 1, 99]) :], "utf-8"
        )
        codes.add(main(["run", "echo", "-c", "CpuRef", "--input", "x.csv"]))
    assert codes == {0, 2}
