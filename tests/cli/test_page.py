import itertools
import shutil

import numpy as np
import pytest

from cli import models
from cli.fixture_plugins import Plain
from delegant import GraphBuilder
from delegant_cli.explain import explain
from delegant_cli.page import render_page
from delegant_cli.page.layout import lay_out


@pytest.fixture(scope="module")
def thousand_nodes():
    """Residual blocks, all the delegate's but for node 777."""
    builder = GraphBuilder()
    value = builder.input((1, 8))
    for block in range(250):
        left, right = builder.op("TANH", value), builder.op("SIN" if block == 194 else "NEG", value)
        value = builder.op("ADD", builder.op("MUL", left, right), value)
    return explain(builder.to_bytes(value), delegates=[Plain()], use_jit=False)


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (
        path := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), "")
    ):
        pytest.skip("needs Chromium on PATH")
    with playwright.sync_playwright() as driver:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server", "--disable-quic"]
        browser = driver.chromium.launch(executable_path=path, args=offline)
        yield browser
        browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens an explanation's page, which must raise nothing and ask for nothing."""
    page, trouble, file = (
        browser.new_page(viewport={"width": 1400, "height": 900}),
        [],
        tmp_path / "page.html",
    )
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda request: request.url == file.as_uri() or trouble.append(request.url))

    def show(explanation, title="model"):
        file.write_text(render_page(explanation, title), "utf-8")
        page.goto(file.as_uri())
        return page

    yield show
    page.close()
    assert not trouble


def is_in_view(page, selector):
    box, view = page.locator(selector).bounding_box(), page.locator("#view").bounding_box()
    return all(view[at] <= box[at] <= view[at] + view[size] for at, size in (("x", "width"), ("y", "height")))


def test_one_stray_node_in_a_thousand_is_a_click_away(show, thousand_nodes):
    page = show(thousand_nodes)
    assert page.locator(".node").count() == 1000
    fills = page.eval_on_selector_all(".node rect", "all => all.map(box => getComputedStyle(box).fill)")
    assert [index for index, fill in enumerate(fills) if fill != fills[0]] == [777]
    page.click("#refusals button")
    assert is_in_view(page, ".box.chosen")
    assert all(text in page.inner_text("#details") for text in ("Node 777: builtin", "no kernel for SIN"))

    page.fill("#search", "tanh")
    page.press("#search", "Shift+Enter")
    assert page.inner_text("#matches") == "250 of 250" and is_in_view(page, ".box.chosen")
    page.click("#zoom-out")
    page.fill("#search", "500")
    assert "Node 500: plain" in page.inner_text("#details") and is_in_view(page, ".box.chosen")


def test_names_stay_text(show):
    page = show(explain(models.hostile(), delegates=[Plain()]), models.HOSTILE)
    page.locator(".node").last.click()
    assert page.text_content("#details h3") == page.text_content("#title") == models.HOSTILE
    assert "unresolved" in page.inner_text("#problem")
    assert (page.locator("img, b").count(), page.locator("script").count()) == (0, 2)


def test_the_command_writes_the_page(cli):
    cli("explain", models.hostile(), "--html", "page.html", status=1)
    with open("page.html", encoding="utf-8") as file:
        assert "<img" not in (text := file.read()) and text.count("</script>") == 2


@pytest.mark.parametrize("seed", range(5))
def test_boxes_never_overlap_and_edges_run_down(seed):
    rng, builder = np.random.default_rng(seed), GraphBuilder()
    values = [builder.input((1,)), builder.input((1,)), builder.constant([1.0])]
    for _ in range(60):
        values.append(builder.op("ADD", *(values[at] for at in rng.integers(len(values), size=2))))
    layout = lay_out(explain(builder.to_bytes(*values[-3:]), use_jit=False).subgraphs[0])
    assert all(layout.places[source][1] < layout.places[target][1] for source, target in layout.edges)
    assert all(a[1] != b[1] or abs(a[0] - b[0]) > 0.98 for a, b in itertools.combinations(layout.places, 2))
