// The table of rows, which can be sorted and grouped.
function showTable(section) {
  const USUAL_ROWS = 20;
  const roofShare = row => (row.backward_ms > 0 ? row.roof_ms / row.backward_ms : 0);
  const number = (title, value, format) => (
    {title, value, isNumber: true, cell: row => element("td", {class: "number"}, format(value(row)))});
  const name = (title, value, content = value) => (
    {title, value, cell: row => element("td", {class: "name", title: value(row)}, content(row))});
  const columns = [
    {...number("share", row => row.backward_ms), cell: row => barCell(row.backward_ms / totalMs, percent(row.backward_ms / totalMs))},
    {...name("where", placeOf, linkTo)},
    name("op", nameOf, row => [nameOf(row), element("span", {class: "bad"}, flaggedRows.has(row) ? ` #${flaggedRows.get(row)}` : "")]),
    number("bwd ms", row => row.backward_ms, figure),
    number("fwd ms", row => row.forward_ms, figure),
    ...(report.device === "cpu" ? [] : [number("host ms", row => row.host_backward_ms, figure)]),
    number("calls", row => row.calls, calls => calls.toLocaleString("en")),
    number("FLOPs", row => row.flops, flops => scaled(flops, "")),
    number("bytes", row => row.bytes, bytes => scaled(bytes, "B")),
    number("roof", roofShare, share => (share > ABOVE_ROOF ? element("span", {class: "bad"}, `! ${percent(share)}`) : percent(share))),
    number("kept", row => row.saved_bytes, bytes => scaled(bytes, "B")),
    name("scope", row => row.scope),
    name("shapes", row => [row.shapes.replaceAll(", ", ","), row.algorithm].join(" ")),
    ...(report.rows.some(row => row.layout) ? [name("layout", row => row.layout)] : []),
  ];
  const views = new Map([[report.grouped_by || "row", report.rows], ...Object.entries(report.groups)]);
  let rows = views.get(report.usual_group) ?? report.rows, sorted = columns[0], direction = -1, showsAll = false;
  const body = element("div");

  function sortBy(column) {
    direction = column === sorted ? -direction : column.isNumber ? -1 : 1;
    sorted = column;
    draw();
    body.querySelectorAll("th button")[columns.indexOf(column)].focus();
  }

  function draw() {
    const collator = new Intl.Collator("en", {numeric: true});
    const compare = sorted.isNumber ? (a, b) => a - b : collator.compare;
    const ordered = [...rows].sort((a, b) => direction * compare(sorted.value(a), sorted.value(b)));
    const shown = showsAll ? ordered : ordered.slice(0, USUAL_ROWS);
    const heads = columns.map(column => element(
      "th", {class: column.isNumber ? "number" : "", "aria-sort": column !== sorted ? "none" : direction < 0 ? "descending" : "ascending"},
      element("button", {click: () => sortBy(column)}, column.title)));
    const switches = [...views].map(([title, view]) => element(
      "button", {"aria-pressed": view === rows, click: () => { rows = view; draw(); }}, title));
    const more = element("button", {click: () => { showsAll = true; draw(); }}, `Show all ${rows.length}`);
    body.replaceChildren(
      element("div", {class: "controls"}, "Group by", switches),
      element("div", {class: "scroller"}, element(
        "table", {}, element("thead", {}, element("tr", {}, heads)),
        element("tbody", {}, shown.map(row => element("tr", {}, columns.map(column => column.cell(row))))))),
      element("div", {class: "controls"}, shown.length < rows.length ? more : []));
  }

  draw();
  section.append(body, ...report.remarks.map(remark));
}
