"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const [view, svg, search] = ["view", "graph", "search"].map(byId);
const WIDTH = 168, HEIGHT = 36, COLUMN = 182, ROW = 58, MARGIN = 90;

const PALETTE = ["#a855f7", "#10b981", "#ec4899", "#06b6d4", "#84cc16", "#a16207"];
const colours = new Map([
  ["jit", "#3b82f6"], ["builtin", "#f59e0b"], ["folded", "#9ca3af"], ["unresolved", "#d92d20"], ["", "#6b7280"],
]);
const presetColours = colours.size;
function colour(owner) {
  if (!colours.has(owner)) colours.set(owner, PALETTE[(colours.size - presetColours) % PALETTE.length]);
  return colours.get(owner);
}

let boxes = [], edges = [], matches = [], size = [0, 0], zoom = 1, chosen = null;

function add(parent, tag, text = "", attributes = {}) {
  const element = document.createElementNS(parent.namespaceURI, tag);
  element.textContent = text;
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return parent.appendChild(element);
}

const shorten = (text, most) => (text.length > most ? text.slice(0, most - 1) + "…" : text);
const shapeOf = (tensor) => (tensor.shape ? tensor.shape.join("×") || "scalar" : "dynamic");
const count = (nodes) => `${nodes} node${nodes === 1 ? "" : "s"}`;

function showGraph(index) {
  const graph = data.subgraphs[index], layout = data.layouts[index];
  const end = (op) => (tensor) => ({ op, owner: "", inputs: [], outputs: [tensor] });
  const items = [...graph.nodes, ...graph.inputs.map(end("Input")), ...graph.outputs.map(end("Output"))];
  const left = layout.places.reduce((least, [column]) => Math.min(least, column), 0);
  boxes = items.map((item, at) => {
    const [column, row] = layout.places[at];
    const names = [...item.inputs, ...item.outputs].map((tensor) => tensor.name);
    const words = [item.op, item.owner, ...names].join("\n").toLowerCase();
    return { ...item, words, row, x: MARGIN + WIDTH / 2 + (column - left) * COLUMN, y: 20 + row * ROW };
  });
  size = boxes.reduce(
    ([width, height], box) => [Math.max(width, box.x + WIDTH / 2 + MARGIN), Math.max(height, box.y + ROW)], [1, 1]);
  svg.replaceChildren();
  svg.setAttribute("viewBox", `0 0 ${size.join(" ")}`);
  const leftmost = [];
  for (const box of boxes) leftmost[box.row] = Math.min(leftmost[box.row] ?? Infinity, box.x);
  edges = layout.edges.map(([from, to]) => drawEdge(boxes[from], boxes[to], leftmost));
  boxes.forEach(drawBox);
  listChoices(graph);
  search.value = "";
  zoomTo(Math.max(0.9, Math.min(1, (view.clientWidth - 20) / size[0])));
  highlight(null);
  choose(null);
  const top = boxes.reduce((best, box) => (box.y < best.y ? box : best), boxes[0]);
  if (top) reveal(top);
}

function drawEdge(from, to, leftmost) {
  const rows = to.row - from.row, start = from.y + HEIGHT;
  let d = `M${from.x} ${start} C${from.x} ${start + 14} ${to.x} ${to.y - 14} ${to.x} ${to.y}`;
  if (rows > 1) {
    // It runs down the left of every box in between. Longer edges run further out.
    const inside = leftmost.slice(from.row + 1, to.row).reduce((a, b) => Math.min(a, b), Infinity);
    const x = Math.min(from.x, inside - WIDTH / 2 - Math.min(70, 4 + 3 * rows));
    const high = start + 11, low = to.y - 11;
    d = `M${from.x} ${start} Q${from.x} ${high} ${(from.x + x) / 2} ${high} T${x} ${high + 14}
         V${low - 14} Q${x} ${low} ${(to.x + x) / 2} ${low} T${to.x} ${to.y}`;
  }
  return { from, to, element: add(svg, "path", "", { d, class: rows > 12 ? "edge far" : "edge" }) };
}

function drawBox(box) {
  const kind = box.owner ? "box node" : "box end";
  box.element = add(svg, "g", "", { class: kind, transform: `translate(${box.x} ${box.y})` });
  box.element.style.setProperty("--owner", colour(box.owner));
  box.element.addEventListener("click", () => choose(box));
  add(box.element, "rect", "", { x: -WIDTH / 2, width: WIDTH, height: HEIGHT, rx: box.owner ? 5 : 18 });
  add(box.element, "text", shorten(box.op, 20), { y: 15 });
  const caption = [box.index, box.owner, ...box.outputs.slice(0, 1).map(shapeOf)].filter((part) => part || part === 0);
  add(box.element, "text", shorten(caption.join(" · "), 29), { y: 29 });
}

function listChoices(graph) {
  function choice(list, owner, title, caption, nodes) {
    const button = add(byId(list), "button", title, { class: "choice" });
    button.style.setProperty("--owner", colour(owner));
    add(button, "small", caption);
    button.addEventListener("click", () => {
      search.value = "";
      if (button.ariaPressed === "true") highlight(null);
      else highlight(nodes.map((index) => boxes[index]), button);
    });
  }
  for (const list of ["owners", "refusals", "partitions"]) byId(list).replaceChildren();
  for (const owner of new Set(graph.nodes.map((node) => node.owner))) {
    const nodes = graph.nodes.filter((node) => node.owner === owner).map((node) => node.index);
    choice("owners", owner, owner, count(nodes.length), nodes);
  }
  for (const { delegate, reason, ops, nodes } of graph.refusals) {
    choice("refusals", delegate, `${delegate}: ${reason}`, `${count(nodes.length)}: ${ops.join(", ")}`, nodes);
  }
  for (const { index, owner, nodes, boundary_bytes } of graph.partitions) {
    const caption = `${count(nodes.length)}, ${boundary_bytes.toLocaleString("en")} bytes in and out`;
    choice("partitions", owner, `${index}: ${owner}`, caption, nodes);
  }
}

function highlight(found, button = null) {
  matches = found ?? [];
  const wanted = new Set(matches);
  for (const box of boxes) box.element.classList.toggle("match", wanted.has(box));
  for (const other of document.querySelectorAll(".choice")) other.ariaPressed = String(other === button);
  svg.classList.toggle("filtered", found !== null);
  byId("matches").value = found ? "No match" : "";
  chosen = null;
  step(1);
  drawStrip();
}

function step(by) {
  if (!matches.length) return;
  const at = (matches.indexOf(chosen) + by + matches.length) % matches.length;
  byId("matches").value = `${at + 1} of ${matches.length}`;
  choose(matches[at]);
  reveal(matches[at]);
}

function reveal(box) {
  view.scrollTo(box.x * zoom - view.clientWidth / 2, box.y * zoom - view.clientHeight / 2);
}

function choose(box) {
  chosen = box;
  for (const other of boxes) other.element.classList.toggle("chosen", other === box);
  for (const edge of edges) edge.element.classList.toggle("chosen", edge.from === box || edge.to === box);
  const panel = byId("details");
  panel.replaceChildren();
  if (!box) return add(panel, "h2", "Click a node for its details");
  add(panel, "h3", box.op);
  if (box.owner) {
    add(panel, "p", `Node ${box.index}: ${box.owner}${box.partition === null ? "" : `, partition ${box.partition}`}`);
  }
  function section(title, pairs) {
    if (pairs.length) add(panel, "h2", title);
    for (const [text, caption] of pairs) add(add(panel, "p", text), "small", caption);
  }
  const tensor = (t) => [`${t.type} ${shapeOf(t)}`, `${t.index}: ${t.name}`];
  section("Declined by", Object.entries(box.declined ?? {}));
  section("Inputs", box.inputs.map(tensor));
  section(box.owner ? "Outputs" : "Tensor", box.outputs.map(tensor));
  section("Options", Object.entries(box.options ?? {}).map(([name, value]) => [`${name}: ${JSON.stringify(value)}`, ""]));
}

function zoomTo(wanted) {
  const x = (view.scrollLeft + view.clientWidth / 2) / view.scrollWidth;
  const y = (view.scrollTop + view.clientHeight / 2) / view.scrollHeight;
  zoom = Math.min(2, Math.max(0.05, wanted));
  svg.setAttribute("width", size[0] * zoom);
  svg.setAttribute("height", size[1] * zoom);
  view.scrollTo(x * view.scrollWidth - view.clientWidth / 2, y * view.scrollHeight - view.clientHeight / 2);
  drawStrip();
}

// Each line of the strip is shared among the owners found there, so that one stray node in a thousand shows.
function drawStrip() {
  const strip = byId("strip"), pen = strip.getContext("2d"), lines = new Map();
  [strip.width, strip.height] = [strip.clientWidth, strip.clientHeight];
  const scale = (strip.height * zoom) / view.scrollHeight, thickness = Math.max(2, Math.ceil(ROW * scale));
  for (const box of matches.length ? matches : boxes.filter((box) => box.owner)) {
    const line = 2 * Math.floor((box.y * scale) / 2);
    lines.set(line, (lines.get(line) ?? new Set()).add(box.owner));
  }
  for (const [line, owners] of [...lines].sort(([a], [b]) => a - b)) {
    [...owners].sort().forEach((owner, at) => {
      pen.fillStyle = colour(owner);
      pen.fillRect((at * strip.width) / owners.size, line, strip.width / owners.size, thickness);
    });
  }
  moveWindow();
}

function moveWindow() {
  byId("window").style.top = `${(100 * view.scrollTop) / view.scrollHeight}%`;
  byId("window").style.height = `${(100 * view.clientHeight) / view.scrollHeight}%`;
}

function dragWindow(event) {
  if (event.buttons !== 1) return;
  const y = (event.offsetY / byId("map").clientHeight) * view.scrollHeight;
  const distance = (box) => Math.abs(box.y * zoom - y);
  if (boxes.length) reveal(boxes.reduce((best, box) => (distance(box) < distance(best) ? box : best)));
}

search.addEventListener("input", () => {
  const text = search.value.trim().toLowerCase();
  const fits = /^\d+$/.test(text) ? (box) => box.index === Number(text) : (box) => box.words.includes(text);
  highlight(text ? boxes.filter(fits) : null);
});
search.addEventListener("keydown", (event) => event.key === "Enter" && step(event.shiftKey ? -1 : 1));
byId("next").addEventListener("click", () => step(1));
byId("previous").addEventListener("click", () => step(-1));
byId("zoom-in").addEventListener("click", () => zoomTo(zoom * 1.4));
byId("zoom-out").addEventListener("click", () => zoomTo(zoom / 1.4));
byId("subgraph").addEventListener("change", (event) => showGraph(event.target.selectedIndex));
byId("map").addEventListener("pointerdown", dragWindow);
byId("map").addEventListener("pointermove", dragWindow);
view.addEventListener("scroll", moveWindow);
addEventListener("resize", drawStrip);

document.title = byId("title").textContent = data.title;
byId("problem").textContent = data.problem ?? "";
for (const graph of data.subgraphs) add(byId("subgraph"), "option", `Subgraph ${graph.index}: ${graph.name}`);
byId("subgraph").hidden = data.subgraphs.length === 1;
showGraph(0);
