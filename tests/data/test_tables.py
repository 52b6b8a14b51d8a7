import datetime
import gzip
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from data_pipelines.base import limits
from data_pipelines.base.errors import InputError
from data_pipelines.load import load, load_unlabelled
from data_pipelines.options import DataOptions
from tests.data.sample import put

MANIFEST = """path,label,timestamp
a/1.jpg,007,2024-03-14 10:05:00
b/2.jpg,NA,2024-01-02 17:30:00
c/3.jpg,Åsa,2024-02-25 08:00:00
"""
STREAM = [("b/2.jpg", "NA"), ("c/3.jpg", "Åsa"), ("a/1.jpg", "007")]
FEATURES = "label,f0,f1\n007,0.5,-1234.5\nNA,1.234,2\n"
VALUES = [([0.5, -1234.5], "007"), ([float(np.float32(1.234)), 2], "NA")]


@pytest.fixture
def stream(tmp_path):
    def read(data, name="table.csv", **options):
        dataset = load(put(tmp_path / name, data), DataOptions(**{"split": "none", **options}))
        rows, inputs = dataset.splits["train"], dataset.inputs
        values = inputs.names(rows) if hasattr(inputs, "names") else inputs.read(rows).tolist()
        return list(zip(values, (dataset.classes[n] for n in dataset.labels[rows]), strict=True))

    return read


def each_line(text, change):
    return "".join(f"{change(line)}\n" for line in text.splitlines())


RESAVED = {
    "clean": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace(",", "\t").encode("utf-16"),
    "UTF-16 without BOM": lambda text: text.encode("utf-16-be"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "decomposed accents": lambda text: unicodedata.normalize("NFD", text),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no last newline": lambda text: text.strip(),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n,,\n  \n"),
    "title": lambda text: "Image, label and time of our survey\n\n" + text,
    "padded title": lambda text: "Label,,\nExported:,today,\n,,\n" + text,
    "Excel's hint": lambda text: "sep=;\n" + text.replace(",", ";"),
    "comment": lambda text: text + "# the end\n",
    "code fence": lambda text: f"```csv\n{text}```\n",
    "spaces": lambda text: text.replace(",", " , ").replace("label", "LABEL"),
    "quotes": lambda text: each_line(text, lambda line: '"' + line.replace(",", '","') + '"'),
    "spaces before quotes": lambda text: each_line(
        text, lambda line: '"' + line.replace(",", '", "') + '"'
    ),
    "trailing commas": lambda text: text.replace("\n", ",\n").replace(",\n", "\n", 1),
    "synonyms": lambda text: text.replace("path", "File Name").replace("label", "Class"),
    "extra column": lambda text: each_line(text, lambda line: f'{line},"a note,\nin two lines"'),
    "row numbers": lambda text: "".join(
        f"{n or ''},{line}\n" for n, line in enumerate(text.splitlines())
    ),
    "repeated header": lambda text: text + text.splitlines()[0],
    "backslashes": lambda text: text.replace("/", "\\"),
}


@pytest.mark.parametrize("resave", RESAVED.values(), ids=RESAVED)
def test_a_resaved_table_gives_the_same_stream(resave, stream):
    assert stream(resave(MANIFEST)) == STREAM
    assert stream(resave(FEATURES)) == VALUES


def test_other_forms_of_a_manifest(stream):
    assert stream(gzip.compress(MANIFEST.encode()), "table.csv.gz") == STREAM
    apart = MANIFEST.replace("timestamp", "Date,Time").replace(" ", ",")
    assert stream(apart.replace("03-14", "02-25")) == STREAM
    renamed = MANIFEST.replace("path,label,timestamp", "bild,art,när")
    assert stream(renamed, path_column="bild", label_column="Art", time_column="när") == STREAM
    assert stream(MANIFEST, time_column="none") == sorted(STREAM)
    assert stream("path,label\na,Łoś\n".encode("cp1250"), encoding="cp1250") == [("a", "Łoś")]
    assert stream('path,label,notes\na,"x, y"\nb,z,kept\n') == [("a", "x, y"), ("b", "z")]


@pytest.mark.parametrize(
    "text",
    [
        "label;f0;f1\n007;0,5;-1234,5\nNA;1,234;2\n",
        "label;f0;f1\n007;0,5;-1.234,5\nNA;1,234;2\n",
        "label;f0;f1\n007;0,5;\u22121\xa0234,5\nNA;1,234;2\n",
        'label,f0,f1\n007,"0,5","-1234,5"\nNA,"1,234",2\n',
        'label,f0,f1\n007,.5,"-1,234.5"\nNA,1.234E+00,+2\n',
        "F10,f9,label\n-1234.5,0.5,007\n2,1.234,NA\n",
        "id,label,f0,f1\n1,007,0.5,-1234.5\n2,NA,1.234,2\n",
    ],
)
def test_numbers_as_people_write_them(text, stream):
    assert stream(text) == VALUES


def test_a_spreadsheets_day_numbers_are_dates_only_in_a_column_of_dates(tmp_path):
    dated = load(put(tmp_path / "a.csv", "path;label;date\na;x;45322,5\n"))
    assert dated.timestamps[0] == datetime.datetime.fromisoformat("2024-01-31T12Z").timestamp()
    counted = load(put(tmp_path / "a.csv", "path;label;time\na;x;45322,5\n"))
    assert counted.timestamps[0] == 45322.5
    assert "too small to be dates" in " ".join(counted.notes)


def test_an_ambiguous_comma_needs_the_flag(stream):
    assert stream("label;f\na;1,500\n", decimal="comma") == [([1.5], "a")]
    assert stream("label;f\na;1,500\n", decimal="point") == [([1500], "a")]


def test_parquet(tmp_path, stream):
    def saved(**columns):
        parquet.write_table(pa.table(columns), tmp_path / "saved")
        return (tmp_path / "saved").read_bytes()

    paths, labels = zip(*sorted(STREAM), strict=True)
    times = [datetime.datetime(2024, month, 1) for month in (3, 1, 2)]
    for kind in (pa.timestamp("ns"), pa.timestamp("ms", "Asia/Tokyo"), pa.date32()):
        time = pa.array(times).cast(kind)
        assert (
            stream(saved(file=paths, label=pa.array(labels).dictionary_encode(), time=time))
            == STREAM
        )
    assert stream(saved(embedding=[[1.0, 2.0], [3.0, 4.0]], label=[7, 0], f=[5, 6])) == [
        ([1, 2, 5], 7),
        ([3, 4, 6], 0),
    ]
    with pytest.raises(InputError, match="row 2: has 1 features"):
        stream(saved(embedding=[[1.0, 2.0], [3.0]], label=[7, 0]))
    with pytest.raises(InputError, match="row 2: the label"):
        stream(saved(path=["a", "b"], label=[7, None]))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "is empty"),
        ("path,label\n", "no rows below"),
        ("path,label", "no rows below"),
        ("a.jpg,cat\nb.jpg,dog\n", "no label column.*--label_column"),
        ("name,label\na.jpg,cat\n", "--path_column"),
        ("path,class,category\na,b,c\n", "'class', 'category'.*--label_column"),
        ("path,label,date,time\na,b,2024-01-31,1706711400\n", "--time_column"),
        ("Title\npath,label\n\na,x\nb,\n", "row 5: the label is empty"),
        ("path,label\n" + "a,x\n" * 99 + "b,x\0\n", "row 101.*NUL"),
        ("path,label\na,x\n\n,y\n", "row 4: the path is empty"),
        ("path,label\na,x\nb,y,z\nc,x\n", "row 3: has 3 cells"),
        ('path,label\na,"x\nb,y\nc,z\n', "row 2.*never closed"),
        ('path,label,note\na,x,"5 inch\nb,y,\nc,z,\n', "row 2.*never closed"),
        ("path,label\nhttps://example.invalid/a.jpg,x\n", "row 2: the path is a URL"),
        ("path,label,split\na,x,tran\n", "row 2: the split 'tran'"),
        ("path,label,split\na,x,test\n", "no row is left to stream"),
        ("path,label,split,group\na,x,train,g\nb,x,test,g\n", "row 3: the group 'g'"),
        ("path,label\na,Åsa\n".encode() + "b,Åsa\n".encode("cp1252"), "row 2.*one encoding"),
        (b"PK\3\4\0\0", "save a spreadsheet as CSV"),
        ("label;f\na;1,500\n", "row 2.*--decimal"),
        ("label,f\na,1\nb,#DIV/0!\n", "row 3: '#DIV/0!' in the column 'f'"),
        ("label,f\na,[1 2]\nb,[nan 3]\n", "row 3: .* in the column 'f'"),
        ("5.1,3.5,1.4,setosa\n4.9,3.0,1.4,setosa\n", "has no header"),
        ("label,f\na,1\nb,2\nc,3o\n", "row 4: '3o'"),
        ("label,f\na,1\nb,2\nTotal,3\n", "row 4: 'Total' looks like a summary"),
        ("label,f\na,1e99\n", "row 2: '1e99'"),
    ],
)
def test_a_fault_is_named_with_its_row(data, message, stream):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        stream(data, split="auto")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le"])
def test_one_accent_far_down_a_table(encoding, stream):
    text = "path,label,note\n" + f"a,x,{'y' * 1000}\n" * 2200 + "b,Åsa,\n"
    assert stream(text.encode(encoding))[-1] == ("b", "Åsa")


def test_limits(stream):
    with pytest.raises(InputError, match="row 2: a cell is past the limit"):
        stream(f"path,label\na,{'x' * (limits.MAX_FIELD_BYTES + 1)}\n")
    with pytest.raises(InputError, match="past the limit of 262,144"):
        stream("label" + ",f" * 300_000 + "\na" + ",1" * 300_000)


def test_labels_are_not_needed_to_predict(tmp_path):
    for text in ("path\na.jpg\nb.jpg\n", "file;label;date\na.jpg;;1/2/2024\nb.jpg;x;\n"):
        images, rows = load_unlabelled(put(tmp_path / "table.csv", text))
        assert images.names(rows) == ["a.jpg", "b.jpg"]
    for text in ("f0,f1\n1,2\n", "f0,label,f1,timestamp\n1,7,2,99\n"):
        features, rows = load_unlabelled(put(tmp_path / "table.csv", text))
        assert features.read(rows).tolist() == [[1, 2]]
    features, rows = load_unlabelled(put(tmp_path / "table.csv", "0.5,2\n3,4\n"))
    assert features.read(rows).tolist() == [[0.5, 2], [3, 4]]
