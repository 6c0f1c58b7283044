// Draws the report. A cluster's text only ever becomes a text node, never markup.
"use strict";

const report = JSON.parse(document.getElementById("report").textContent);
const filter = document.getElementById("filter");
const details = document.getElementById("details");

// Past these sizes a list is drawn a part at a time, so the page stays quick.
const FEW_NODES = 60;
const FEW_ROWS = 300;
const FIRST_PART = 8;
const NEXT_PART = 200;

const number = (value) => value.toLocaleString("en-US");
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const share = (shown, all, noun) => (shown < all ? `${number(shown)} of ` : "") + count(all, noun);
const change = (before, after) => (before === after ? before : `${before} \u2192 ${after}`);

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** Puts the first entries into `holder`, and returns the button that adds more. */
function inParts(holder, entries, draw, first) {
  const button = make("button", "more");
  let shown = 0;
  const show = (more) => {
    holder.append(...entries.slice(shown, shown + more).map(draw));
    shown += more;
    const left = entries.length - shown;
    button.hidden = left <= 0;
    button.textContent = `Show ${share(Math.min(left, NEXT_PART), left, "more").replace(/s$/, "")}`;
  };
  button.onclick = () => show(NEXT_PART);
  show(first);
  return button;
}

function nodeLink(name) {
  const button = make("button", "name", name);
  button.title = "Filter by this node";
  button.onclick = () => {
    filter.value = name;
    draw();
    document.getElementById("nodes").scrollIntoView();
  };
  return button;
}

// Nodes

const clamp = (percent) => Math.min(percent ?? 0, 100);
const bandOf = (meter) => (meter.target === null ? [meter.low, 100] : [meter.low ?? 0, meter.target]);
const hasBand = (meter) => meter.low !== null || meter.target !== null;

function bar(className, from, to) {
  const element = make("i", className);
  element.style.left = `${clamp(from)}%`;
  element.style.width = `${clamp(to) - clamp(from)}%`;
  return element;
}

function percent(value, meter) {
  if (value === null) return make("span", "quiet", "\u2013");
  const over = meter.target !== null && value > meter.target;
  return make("span", over && "over", `${over ? "\u25b2" : ""}${Math.round(value)}%`);
}

function drawMeter(meter, at) {
  const [before, after] = [meter.before[at], meter.after[at]];
  const [was, is] = [percent(before, meter), percent(after, meter)];
  const bars = [bar("before", 0, before), bar("after", 0, after)];
  return make("div", "meter",
    make("span", "quiet", meter.title),
    make("div", "track", hasBand(meter) && bar("band", ...bandOf(meter)), ...bars),
    make("span", "", ...(was.textContent === is.textContent ? [is] : [was, " \u2192 ", is])));
}

function drawNode(node) {
  const facts = () => node.facts.map((fact) => make("li", "", report.facts[fact]));
  return make("div", "node",
    make("header", "",
      nodeLink(node.name),
      ...node.tags.map((tag) => make("span", "tag", tag)),
      make("span", "quiet", `pods ${change(...node.pods)}`)),
    ...report.meters.map((meter) => drawMeter(meter, node.at)),
    details.checked && make("ul", "name quiet", ...facts()));
}

/** Every node of a zone side by side, the fullest first. */
function drawSkyline(meter, nodes) {
  const outline = (side) => {
    const heights = nodes.map((node) => clamp(meter[side][node.at])).sort((a, b) => b - a);
    const steps = heights.map((height) => `${(100 - height).toFixed(1)}h1`);
    return shape("path", { class: side, d: `M0 ${steps.join("V")}` });
  };
  const caption = `${meter.title}, fullest node first: before (dashed) and after`;
  const svg = shape("svg", {
    viewBox: `0 0 ${nodes.length} 100`, preserveAspectRatio: "none", role: "img", "aria-label": caption,
  });
  if (hasBand(meter)) {
    const [low, high] = bandOf(meter);
    svg.append(shape("rect", { class: "band", y: 100 - high, width: nodes.length, height: high - low }));
  }
  svg.append(outline("after"), outline("before"));
  return make("figure", "", make("figcaption", "quiet", caption), svg);
}

function drawZones(nodes) {
  const many = nodes.length > FEW_NODES;
  const zones = new Map();
  for (const node of nodes) {
    if (!zones.has(node.zone)) zones.set(node.zone, []);
    zones.get(node.zone).push(node);
  }
  return [...zones.keys()].sort().map((zone) => {
    const members = zones.get(zone);
    if (many) members.sort((a, b) => b.shift - a.shift);
    const note = count(members.length, "node") + (many ? ", most changed first" : "");
    const rows = make("div", "rows");
    return make("div", "card",
      make("h3", "", zone || "No zone", make("small", "", note)),
      ...(many ? report.meters.map((meter) => drawSkyline(meter, members)) : []),
      rows,
      inParts(rows, members, drawNode, many ? FIRST_PART / 2 : FEW_NODES));
  });
}

// Lists

/** A cell of the kind "place" is a node's name, or a list of [name, remark]. */
const placesOf = (cell) => (Array.isArray(cell) ? cell : [[cell, ""]]);

function drawPlaces(cell) {
  const lines = placesOf(cell).map(([name, remark]) =>
    make("div", "", name && nodeLink(name), remark && make("span", "quiet", ` ${remark}`)));
  return make("td", "", ...lines);
}

function drawRow(row, columns) {
  const cells = columns.map(({ kind }, at) => {
    if (kind === "place") return drawPlaces(row.cells[at]);
    // A strategy's long name may break between its words.
    const words = kind === "term" ? row.cells[at].split(/(?=[A-Z])/) : [row.cells[at]];
    return make("td", kind === "pod" && "name", ...words.flatMap((word) => [word, make("wbr")]));
  });
  return make("tr", "", ...cells);
}

function drawList(list, groups) {
  const size = (some) => some.reduce((sum, group) => sum + group.rows.length, 0);
  const first = size(groups) > FEW_ROWS ? FIRST_PART : FEW_ROWS;
  const drawGroup = (group) => {
    const head = make("tr", "", ...list.columns.map(({ kind, title }) => make("th", kind, title)));
    const body = make("tbody");
    const note = [count(group.rows.length, list.noun), group.note].filter(Boolean).join(": ");
    return make("div", "card",
      make("h3", "", group.title, make("small", "", note)),
      make("table", "", make("thead", "", head), body),
      inParts(body, group.rows, (row) => drawRow(row, list.columns), first));
  };
  const cards = make("div");
  const tally = share(size(groups), size(list.groups), list.noun);
  const section = make("section", "",
    make("h2", "", list.title, make("small", "", tally)),
    cards,
    inParts(cards, groups, drawGroup, 2 * FIRST_PART));
  section.id = list.id;
  return section;
}

// Filtering

function prepare() {
  report.nodes.forEach((node, at) => {
    const facts = node.facts.map((fact) => report.facts[fact]);
    const shifts = report.meters.map((meter) => Math.abs(meter.after[at] - meter.before[at]));
    const text = [node.name, node.zone, ...node.tags, ...facts].join("\n").toLowerCase();
    Object.assign(node, { at, text, shift: Math.max(...shifts) });
  });
  for (const list of report.lists) {
    for (const group of list.groups) {
      group.rows = group.rows.map((cells) => {
        const places = cells.filter((_, at) => list.columns[at].kind === "place").flatMap(placesOf);
        const text = [group.title, ...cells.flat(2)].join("\n").toLowerCase();
        return { cells, text, nodes: places.map(([name]) => name) };
      });
    }
  }
}

/** A row is kept if it matches or touches a node that does; a node, likewise. */
function draw() {
  const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = (entry) => words.every((word) => entry.text.includes(word));
  const found = new Set(report.nodes.filter(matches).map((node) => node.name));
  const touched = new Set();
  const keeps = (row) => {
    if (!matches(row)) return row.nodes.some((name) => found.has(name));
    row.nodes.forEach((name) => touched.add(name));
    return true;
  };
  const sections = report.lists.map((list) => {
    const groups = list.groups.map((group) => ({ ...group, rows: group.rows.filter(keeps) }));
    return drawList(list, groups.filter((group) => group.rows.length));
  });
  const nodes = report.nodes.filter((node) => (found.size ? found : touched).has(node.name));
  document.querySelector("#nodes small").textContent = share(nodes.length, report.nodes.length, "node");
  document.getElementById("zones").replaceChildren(...drawZones(nodes));
  document.getElementById("lists").replaceChildren(...sections);
}

function drawFrame() {
  const fill = (id, children) => document.getElementById(id).append(...children);
  const link = ({ id, title }) => Object.assign(make("a", "", title), { href: `#${id}` });
  fill("figures", report.figures.map(([value, title]) =>
    make("div", "", make("dt", "", title), make("dd", "", value))));
  fill("contents", [{ id: "nodes", title: "Nodes" }, ...report.lists].map(link));
  const longest = report.nodes.reduce((most, node) => Math.max(most, node.name.length), 0);
  document.body.style.setProperty("--place", `${Math.min(Math.max(12, 4 + 0.65 * longest), 22)}%`);
  const title = Math.max(...report.meters.map((meter) => meter.title.length));
  document.body.style.setProperty("--meter-title", `${Math.min(title, 14) + 1}ch`);
  fill("thresholds", [report.thresholds.join("; ")]);
  fill("assumptions", report.assumptions.map((text) => make("p", "", `Assumed: ${text}`)));
  for (const key of document.querySelectorAll(".threshold")) key.hidden = !report.meters.some(hasBand);
}

prepare();
drawFrame();
draw();
filter.addEventListener("input", draw);
details.addEventListener("change", draw);
