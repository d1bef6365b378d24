// The report's data, and helpers for all sections. Names come from the user, so they only ever become text nodes and
// attribute values, never markup.
const report = JSON.parse(document.getElementById("data").textContent);
const ABOVE_ROOF = report.roof_tolerance;
const totalMs = sum(report.rows, row => row.backward_ms);
const flaggedRows = new Map();
report.findings.forEach((finding, index) => finding.rows.forEach(row => flaggedRows.set(report.rows[row], index + 1)));
for (const [group, findings] of Object.entries(report.group_findings))
  findings.forEach((rows, index) => rows.forEach(row => flaggedRows.set(report.groups[group][row], index + 1)));

function sum(items, valueOf) {
  return items.reduce((total, item) => total + valueOf(item), 0);
}

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat()) node.append(child);
  return node;
}

function element(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function remark(text) {
  return element("p", {class: "faint"}, text);
}

function figure(value) {
  if (!(value > 0)) return "-";
  return value.toFixed(value >= 100 ? 0 : value >= 10 ? 1 : value >= 1 ? 2 : value >= 0.01 ? 3 : 4);
}

function scaled(value, unit) {
  if (!(value > 0)) return "-";
  const power = Math.max(0, Math.min(6, Math.floor(Math.log10(value) / 3)));
  return `${Number((value / 1000 ** power).toPrecision(3))} ${["", "k", "M", "G", "T", "P", "E"][power]}${unit}`;
}

function percent(share) {
  return share > 0 ? `${(100 * share).toFixed(1)}%` : "-";
}

function placeOf({file, line}) {
  return file.split("/").pop() + (line > 0 ? `:${line}` : "");
}

function nameOf(row) {
  const overheadNames = new Map([["grad_sum", "gradient sums"], ["idle", "device idle"], ["setup", "set-up"], ["anomaly", "anomaly checks"]]);
  return [overheadNames.get(row.op) ?? row.op, row.part, row.dtype === "float32" ? "" : row.dtype,
          row.order > 1 ? `(order ${row.order})` : ""].filter(Boolean).join(" ");
}

// The id of this line in the source section, or null if it is not there.
function anchorOf({file, line}) {
  const index = report.sources.findIndex(source => source.file === file);
  return report.sources[index]?.lines.some(([number]) => number === line) ? `line-${index}-${line}` : null;
}

function linkTo(place) {
  const anchor = anchorOf(place);
  return element(anchor ? "a" : "span", {class: "code", title: place.file, ...(anchor && {href: `#${anchor}`})},
                 placeOf(place));
}

function barCell(share, text, classes = "number") {
  return element("td", {class: `${classes} bar`, style: `--share: ${100 * (share || 0)}%`}, text);
}

// Calls `draw` now, and again when the width or the colours change.
function keepDrawn(draw) {
  draw();
  addEventListener("resize", draw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
}
