// Draws the report. A cluster's text only ever becomes a text node, never markup.
"use strict";

const report = JSON.parse(document.getElementById("report").textContent);
const [filter, details, headline] = ["#filter", "#details", "h1"].map((it) => document.querySelector(it));
const verdict = [...headline.childNodes];

// Past these sizes a list is drawn a part at a time, so the page stays quick.
const FEW_NODES = 60;
const FEW_ROWS = 100;
const FIRST_ROWS = 20;
const FIRST_NODES = 4;
const NEXT_PART = 200;
const SHORT_TITLE = 11; // a longer one goes above its bar
let printing = false;

const number = (value) => value.toLocaleString("en-US");
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const share = (shown, all, noun) => (shown < all ? `${number(shown)} of ` : "") + count(all, noun);
const change = (before, after) => (before === after ? `${before}` : `${before} \u2192 ${after}`);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const longest = (texts) => texts.reduce((most, text) => Math.max(most, text.length), 0);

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

/** Puts the first entries into `holder`, and returns the button that adds more. Printing shows all. */
function inParts(holder, entries, draw, first) {
  const button = make("button", "more");
  let shown = 0;
  const show = (more) => {
    const added = entries.slice(shown, shown + more).flatMap((entry, at) => draw(entry, entries[shown + at - 1]));
    for (const element of added) holder.append(element);
    shown += more;
    const left = entries.length - shown;
    button.hidden = left <= 0;
    button.textContent = `Show ${share(Math.min(left, NEXT_PART), left, "more").replace(/s$/, "")}`;
    return added[0];
  };
  button.onclick = () => Object.assign(show(NEXT_PART), { tabIndex: -1 }).focus();
  show(printing ? entries.length : first);
  return button;
}

function filterLink(name, text = name) {
  const button = make("button", "name", text);
  button.title = "Filter by this";
  button.onclick = () => {
    filter.value = name;
    save(true);
    filter.focus();
    scrollTo(0, 0);
  };
  return button;
}

// Nodes

const clamp = (percent) => Math.min(percent ?? 0, 100);
const bandOf = (meter) => (meter.target === null ? [meter.low, 100] : [meter.low ?? 0, meter.target]);
const has = (meter, { at }) => hasBand(meter) || (meter.before[at] ?? meter.after[at]) !== null;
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
    make("span", meter.title.length > SHORT_TITLE ? "quiet long" : "quiet", meter.title),
    make("div", "track", hasBand(meter) && bar("band", ...bandOf(meter)), ...bars),
    make("span", "", ...(was.textContent === is.textContent ? [is] : [was, " \u2192 ", is])));
}

function drawNode(node) {
  const facts = () => node.facts.map((fact) => make("li", "", report.facts[fact]));
  return make("div", "node",
    make("header", "",
      filterLink(node.name),
      node.tag && make("span", "tag", node.tag)),
    make("div", "about quiet", make("p", "", node.kind.join(" \u00b7 ")), make("span", "", `pods ${change(...node.pods)}`)),
    ...report.meters.filter((meter) => has(meter, node)).map((meter) => drawMeter(meter, node.at)),
    details.checked && make("ul", "name quiet", ...facts()));
}

/** Draws every node of a zone side by side, the fullest first. */
function drawSkyline(meter, members) {
  const nodes = members.filter((node) => has(meter, node));
  if (!nodes.length) return null;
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
      inParts(rows, members, drawNode, many ? FIRST_NODES : FEW_NODES));
  });
}

// Lists

/** A cell is text, or lines of two parts, such as [node, remark]. */
const placesOf = (cell) => (Array.isArray(cell) ? cell : [[cell, ""]]);
const linesOf = (cell) => placesOf(cell).map((place) => place.join(" ").trim());

function drawCell(cell, { kind }) {
  if (kind === "place") {
    return placesOf(cell).map(([name, remark]) =>
      make("div", "", name && filterLink(name), remark && make("span", "quiet", ` ${remark}`)));
  }
  if (kind === "workload") return [filterLink(cell)];
  if (kind === "mark") return [make("span", /first|request/.test(cell) ? "tag" : "tag over", cell)];
  if (Array.isArray(cell)) return linesOf(cell).map((line) => make("p", "", line));
  // A strategy's long name may break between its words.
  return kind === "term" ? cell.split(/(?=[A-Z])/).flatMap((word) => [word, make("wbr")]) : [cell];
}

function drawLine(tag, columns, content) {
  return make("tr", "", ...columns.map((column) => {
    const cell = make(tag, column.kind, ...content(column));
    cell.dataset.title = column.title;
    if (column.kind !== "text") cell.style.flexBasis = `${column.width}px`;
    return cell;
  }));
}

function drawRow(list, row, previous) {
  const line = drawLine("td", list.columns, (column) => {
    const cell = row.cells[column.at];
    return cell.length ? [make("div", column.kind === "pod" && "name", ...drawCell(cell, column))] : [];
  });
  if (!list.grouped || row.workload === previous?.workload) return [line];
  const [namespace, kind, name] = row.workload.split("/");
  const title = [filterLink(namespace), name && " / ", name && filterLink(`${namespace}/${name}`, name), make("small", "", kind)];
  return [make("tr", "group", make("th", "", ...title)), line];
}

const podsOf = (rows) => new Set(rows.map((row) => row.pod)).size;
const sizeOf = (list, rows) => (list.noun === "pod" ? podsOf(rows) : rows.length);

function drawList(list, rows) {
  const repeats = list.noun === "eviction" && podsOf(rows) < rows.length;
  const tally = share(sizeOf(list, rows), sizeOf(list, list.rows), list.noun);
  const head = drawLine("th", list.columns, ({ title }) => [title]);
  const body = make("tbody");
  const first = rows.length > FEW_ROWS ? FIRST_ROWS : FEW_ROWS;
  const heading = make("h2", list.bad && "over", list.title,
    make("small", "", tally, repeats && ` of ${count(podsOf(rows), "pod")}`));
  const section = make("section", "",
    Object.assign(heading, { tabIndex: -1 }),
    rows.length && list.note && make("p", "quiet", list.note),
    rows.length && make("div", "card",
      make("table", "", make("thead", "", head), body),
      inParts(body, rows, (row, previous) => drawRow(list, row, previous), first)));
  return Object.assign(section, { id: list.id });
}

// Filtering

/** Returns the names by which the filter finds a key such as shop/Deployment/web or shop/web-1. */
function namesOf(key) {
  const [namespace, ...rest] = key.split("/");
  return [rest.length > 1 && rest[0], rest.at(-1), rest.length && `${namespace}/${rest.at(-1)}`];
}

/** Every name that can be matched whole. A workload that has no row is among them too. */
const namespaces = new Set(report.namespaces);
const known = new Set([...namespaces, ...report.workloads.flatMap(namesOf)].filter(Boolean).map((name) => name.toLowerCase()));
const nodesByName = new Map(report.nodes.map((node) => [node.name, node]));

function searchable(names, texts) {
  names = names.filter(Boolean).map((name) => name.toLowerCase());
  names.forEach((name) => known.add(name));
  return { names, text: [...names, ...texts].join("\n").toLowerCase() };
}

function prepareNode(node, at) {
  const facts = node.facts.map((fact) => report.facts[fact]);
  const shift = Math.max(...report.meters.map((meter) => Math.abs(meter.after[at] - meter.before[at])));
  Object.assign(node, { at, shift }, searchable([node.name, node.zone, node.tag, ...node.kind, ...facts], []));
}

function prepareList(list) {
  list.id = list.title.toLowerCase().replaceAll(" ", "-");
  list.columns = Object.entries(list.columns).map(([title, kind], at) => {
    const size = longest(list.items.flatMap(([cells]) => linesOf(cells[at])));
    const width = Math.max(Math.min(size, kind === "term" ? 30 : 64), title.length) * 7.6 + 4;
    return { title, kind, at, size, width: kind === "mark" || title === "To" ? width + 18 : width };
  }).filter((column) => column.size);
  const kinds = list.columns.map((column) => column.kind);
  list.grouped = kinds[0] === "pod";
  list.rows = list.items.map(([cells, workload, others, saving, serves]) => {
    const of = (...some) => list.columns.filter((it) => some.includes(it.kind)).map((it) => cells[it.at]);
    const [pod = ""] = of("pod");
    const [namespace, kind, name] = (workload ??= pod.split("/")[0]).split("/");
    const own = [namespace, ...[workload, pod, ...serves].flatMap(namesOf)];
    const spaces = [workload, ...serves].map((key) => key.split("/")[0]);
    const places = [...of("place").flatMap(placesOf).map(([node]) => node), ...others];
    const nodes = places.map((node) => nodesByName.get(node)).filter(Boolean);
    const order = [namespace, name, kind].join(" ");
    return { cells, workload, pod, nodes, saving, order, spaces, ...searchable([...own, ...of("term", "mark")], cells.flat(2)) };
  });
  if (list.grouped) list.rows.sort((a, b) => (a.order > b.order) - (a.order < b.order));
}

/** A word that is a namespace or a known name must match whole. Any other word may match part of the text. */
function matches(entry, word) {
  if (namespaces.has(word)) return entry.spaces ? entry.spaces.includes(word) : entry.name === word;
  // A numbered pod with no row must match whole too, or shop/db-1 would show shop/db-10.
  const numbered = word.includes("/") && known.has(word.replace(/-\d+$/, ""));
  return (known.has(word) || numbered ? entry.names : entry.text).includes(word);
}

/** Keeps the rows where each word matches the row or one of its nodes, and the nodes that are named or in those rows. */
function narrow(asked) {
  const words = known.has(asked) ? [asked] : asked.split(/[\s,]+/).filter(Boolean);
  const nodesFor = words.map((word) => new Set(report.nodes.filter((node) => matches(node, word))));
  const keeps = (row) =>
    words.every((word, at) => matches(row, word) || row.nodes.some((node) => nodesFor[at].has(node)));
  const lists = report.lists.map((list) => [list, list.whole ? list.rows : list.rows.filter(keeps)]);
  const named = report.nodes.filter((node) => nodesFor.every((some) => some.has(node)));
  const touched = new Set(lists.flatMap(([, rows]) => rows.flatMap((row) => row.nodes)));
  return [lists, named.length ? named : report.nodes.filter((node) => touched.has(node))];
}

/** Returns the figures at the top of the page, each as [value, title, whether it is bad news]. */
function figuresOf(lists, nodes) {
  const figures = lists.filter(([list]) => list.figure).flatMap(([list, rows]) => {
    const size = sizeOf(list, rows);
    const title = size === 1 ? list.figure.replace(/s$/, "") : list.figure;
    const saved = Math.round(sum(rows.map((row) => row.saving ?? 0)));
    const least = saved && rows.some((row) => row.saving === null) ? "at least " : "";
    const unpriced = rows.length && rows.every((row) => row.saving === null);
    const saving = [least + number(saved), "saved a month"];
    return [[number(size), title, list.bad && size], ...(list.rows.some((row) => row.saving) && !unpriced ? [saving] : [])];
  });
  const tally = (flags) => number(sum(nodes.map((node) => flags[node.at])));
  return [figures, report.sides.map(([title, before, after]) => [change(tally(before), tally(after)), title])];
}

function draw() {
  const asked = filter.value.trim();
  const [lists, nodes] = narrow(asked.toLowerCase());
  const [figures, sides] = figuresOf(lists, nodes);
  const found = figures.filter(([value]) => value !== "0").map(([value, title]) => `${value} ${title}`);
  if (nodes.length) found.push(count(nodes.length, "node"));
  const rows = sum(lists.filter(([list]) => !list.whole).map(([, kept]) => kept.length));
  const name = `\u201c${asked}\u201d`;
  const told = found.length || rows ? `Filtered by ${name}: ${found.join(", ") || count(rows, "row")}.` : `Nothing matches ${name}.`;
  headline.replaceChildren(...(asked ? [told] : verdict));
  document.getElementById("whole").hidden = !asked;
  document.querySelector("#nodes small").textContent = share(nodes.length, report.nodes.length, "node");
  const focused = document.activeElement;
  fill("figures", [...figures, ...sides].map(([value, title, bad]) =>
    make("div", "", make("dt", "", title), make("dd", bad && "over", value))));
  fill("lists", lists.map(([list, rows]) => drawList(list, rows)));
  fill("zones", drawZones(nodes));
  if (focused && !focused.isConnected) filter.focus();
}

// The filter is kept in the URL's fragment, which reaches no server and breaks no signed link.

let typing = false;

function save(newStep) {
  const kept = Object.entries({ filter: filter.value, labels: details.checked && "on" });
  const address = `#${new URLSearchParams(kept.filter(([, value]) => value))}`;
  if (address !== (location.hash || "#")) history[newStep ? "pushState" : "replaceState"](null, "", address);
  typing = false;
  draw();
}

function restore() {
  const kept = new URLSearchParams(location.hash.slice(1));
  [filter.value, details.checked, typing] = [kept.get("filter") ?? "", kept.has("labels"), false];
  draw();
}

function fill(id, children) {
  document.getElementById(id).replaceChildren(...children);
}

function drawFrame() {
  const link = ({ id, title }) => Object.assign(make("button", "", title), {
    onclick() {
      const heading = document.querySelector(`#${id} h2`);
      heading.scrollIntoView();
      heading.focus();
    },
  });
  fill("contents", [...report.lists, { id: "nodes", title: "Nodes" }].map(link));
  const title = longest(report.meters.map((meter) => meter.title).filter((text) => text.length <= SHORT_TITLE));
  document.body.style.setProperty("--meter-title", `${title + 1}ch`);
  fill("thresholds", [report.thresholds.join("; ")]);
  fill("assumptions", report.assumptions.map((text) => make("p", "", `Assumed: ${text}`)));
  for (const key of document.querySelectorAll(".threshold")) key.hidden = !report.meters.some(hasBand);
}

report.nodes.forEach(prepareNode);
report.lists.forEach(prepareList);
drawFrame();
restore();
// A run of keystrokes makes one entry in the browser's history.
filter.oninput = () => {
  save(!typing);
  typing = true;
};
filter.onchange = () => (typing = false);
details.onchange = () => save(false);
onpopstate = restore;
onbeforeprint = onafterprint = ({ type }) => {
  printing = type === "beforeprint";
  draw();
};
