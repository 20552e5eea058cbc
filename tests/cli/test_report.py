import ast
import base64
import re
import shlex
from dataclasses import dataclass, field
from html.parser import HTMLParser
from itertools import pairwise
from types import SimpleNamespace

import cv2
import numpy as np
import onnx
import pytest

from axfuse import compiler
from axfuse.cli.report.boxes import Box, boxes_of, condensed
from axfuse.cli.report.layout import BOX_WIDTH, lay_out
from axfuse.cli.report.page import write_report
from axfuse.cli.source import Source
from axfuse.ir.graph import Value
from axfuse.runtime import op
from support.networks import Network

SHAPE = 1, 3, 8, 8
HOSTILE = """</title></svg><script>alert(1)</script><img src=x onerror="a" '> {{ 7*7 }} &lt;"""


@dataclass
class Element:
    tag: str
    attributes: dict
    section: str
    text: str = ""


@dataclass
class Page(HTMLParser):
    elements: list = field(default_factory=list)
    section: str = ""

    def __post_init__(self):
        super().__init__()

    def handle_starttag(self, tag, attributes):
        self.section = dict(attributes)["id"] if tag == "section" else self.section
        self.elements.append(Element(tag, dict(attributes), self.section))

    def handle_data(self, data):
        if self.elements:
            self.elements[-1].text += data

    def find(self, tag, section):
        return [x for x in self.elements if (x.tag, x.section) == (tag, section)]

    def text(self, section):
        return " ".join(x.text for x in self.elements if x.section == section)


def reported(folder, quantized, source="net.onnx", recipe=None, photos=()):
    write_report(folder / "report.html", Source(folder / source), quantized, recipe, photos)
    page = Page()
    page.feed((folder / "report.html").read_text("utf-8"))
    return page


def small_model(prefix=""):
    """Two layers with an activation and a residual sum, and a tail on the host."""
    net = Network(**{f"{prefix}x": SHAPE})
    first = net.Relu(net.conv(f"{prefix}x", 3, 4, name=f"{prefix}first"))
    second = net.Add(net.conv(first, 4, 4, name=f"{prefix}second"), first)
    model = net.model(net.Softmax(second, axis=1, name=f"{prefix}tail"))
    onnx.helper.set_model_props(model, {f"{prefix}key": f"{prefix}value"})
    return model, net.samples(low=0)


@pytest.fixture(scope="module")
def quantized():
    return compiler.quantize(*small_model())


def test_the_page_holds_the_compiler_s_findings(tmp_path, quantized):
    page, report = reported(tmp_path, quantized), quantized.report
    places = [x.attributes["class"].split()[0] for x in page.find("g", "graph")]
    assert places == ["port", "device", "device", "host", "port"]
    ((node, reason),) = compiler.check(small_model()[0]).partition.reasons
    assert reason in page.text("host") and node.operator.name in page.text("host")
    assert "{:.4g} to {:.4g}".format(*report.input_ranges["x"]) in page.text("summary")
    assert all(f"{x.snr_db:.1f} dB" in page.text("groups") for x in report.groups)

    names = [x.text.split(":")[0] for x in page.find("title", "layers")]
    heights = [float(x.attributes["height"]) for x in page.find("rect", "layers")]
    assert names == ["first", "second"]
    assert names[np.argmax(heights)] == report.layers[0].name


def test_names_stay_text_and_nothing_is_fetched(tmp_path, quantized):
    hostile = compiler.quantize(*small_model(HOSTILE))
    page = reported(tmp_path, hostile, "<script>\"'\udcff.onnx")
    plain = reported(tmp_path, quantized)

    def structure(page):
        return [(x.tag, list(x.attributes)) for x in page.elements]

    assert structure(page) == structure(plain)
    for section, name in [("summary", "x"), ("graph", "first"), ("host", "tail")]:
        assert HOSTILE + name in page.text(section)
    assert f"{HOSTILE}value" in page.text("metadata")
    assert page.find("h1", "")[0].text.strip() == "<script>\"'?.onnx"
    options, setting = (x.text for x in page.find("pre", "layers"))
    names = list(hostile.report.layers[0].keep_on_host)
    assert shlex.split(options) == [f"--keep-on-host={name}" for name in names]
    assert ast.literal_eval(re.search(r"keep_on_host=(.*)\)", setting)[1]) == names

    assert not any(x.tag == "script" or {"src", "href"} & set(x.attributes) for x in page.elements)
    policies = [x.attributes["content"] for x in page.elements if "http-equiv" in x.attributes]
    assert policies[0].startswith("default-src 'none';")


def test_each_side_shows_its_own_model_s_results(tmp_path, quantized):
    onnx.save(small_model()[0], tmp_path / "net.onnx")
    photo = tmp_path / "a\"'&.png"
    cv2.imwrite(str(photo), np.full((900, 1440, 3), 128, np.uint8))

    def around(model):
        found = [op.DetectedObject(0, 0, 0.9, op.BBox(0.2, 0.2, 0.8, 0.8))]
        return lambda image: found if model is quantized else []

    recipe = SimpleNamespace(around=around, after=[op.ax_detection()])
    page = reported(tmp_path, quantized, "net.onnx", recipe, [photo] * 9)
    images = page.find("img", "photos")
    assert [x.attributes["alt"] for x in images] == [
        f"{side} results on {photo.name}" for side in ("float", "quantized") * 4
    ]
    jpegs = [base64.b64decode(x.attributes["src"].split(",")[1]) for x in images[:2]]
    empty, drawn = (cv2.imdecode(np.frombuffer(x, np.uint8), cv2.IMREAD_COLOR) for x in jpegs)
    assert empty.shape == (450, 720, 3)
    assert np.ptp(empty) < 3 and np.ptp(drawn) > 50
    recipe.after = []
    assert not reported(tmp_path, quantized, "net.onnx", recipe, [photo]).find("img", "photos")


def test_a_model_with_nothing_on_the_device_has_a_page(tmp_path):
    net = Network(x=SHAPE)
    with pytest.warns(UserWarning, match="nothing in this model"):
        quantized = compiler.quantize(net.model(net.Softmax("x")), net.samples())
    page = reported(tmp_path, quantized)
    assert "Not measured" in page.text("groups")
    assert not page.find("svg", "layers")


def test_boxes_lie_below_their_sources_and_apart():
    random, boxes = np.random.default_rng(0), [Box("port", "", "", "", (), [Value()])]
    for _ in range(150):
        reads = [boxes[i].outputs[0] for i in random.integers(len(boxes), size=2)]
        boxes.append(Box("device", "", "", "", reads, [Value()]))
    columns = lay_out(boxes)
    places = {box: (i, y, x) for i, column in enumerate(columns) for box, x, y in column.boxes}
    rows = {box.outputs[0]: places[box][:2] for box in boxes}
    assert all(rows[x] < rows[box.outputs[0]] for box in boxes for x in box.inputs)
    ordered = pairwise(sorted(places.values()))
    assert all(a[:2] != b[:2] or b[2] - a[2] > BOX_WIDTH for a, b in ordered)


@pytest.mark.parametrize("run", [1, 700])
def test_a_very_large_graph_is_condensed(run):
    values = [Value() for _ in range(5001)]
    boxes = [
        Box(("device", "host")[i // run % 2], "", "", "", [x], [y])
        for i, (x, y) in enumerate(pairwise(values))
    ]
    merged = condensed(boxes, 100)
    assert 50 < sum(len(column.boxes) for column in lay_out(merged)) <= 100
    assert [y for box in merged for y in box.outputs] == values[1:]
    assert {box.place for box in merged} == ({"mixed"} if run == 1 else {"device", "host"})


def test_activations_and_sums_are_folded_into_their_layer(quantized):
    layers = [(x.name, x.note) for x in boxes_of(quantized.placement) if x.place == "device"]
    assert layers == [("first", "with Relu"), ("second", "with Add")]


def test_each_layer_s_time_stands_beside_its_error(tmp_path):
    net = Network(x=SHAPE)
    model = net.model(net.conv(net.Relu(net.conv("x", 3, 8, name="stem")), 8, 4))
    quantized = compiler.quantize(model, net.samples())
    text = reported(tmp_path, quantized).text("estimate")
    (cost,) = (x for x in compiler.estimate(quantized).layers if x.name == "stem")
    (error,) = (x for x in quantized.report.layers if x.name == "stem")
    assert re.search(rf"stem\s+{cost.cycles:,}[^a-z]+compute\s+{error.snr_db:.1f} dB", text)
    assert "measured nothing on a board" in text
