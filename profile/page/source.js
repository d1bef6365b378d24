// The source lines, annotated with their times.
function showSource(section) {
  const lines = report.groups.line ?? (report.grouped_by === "line" ? report.rows : []);
  const files = report.sources.map(source => {
    const times = new Map(lines.filter(row => row.file === source.file).map(row => [row.line, row]));
    return {...source, times, ms: sum([...times.values()], row => row.backward_ms)};
  });
  if (files.length === 0) section.append(remark("This profile has no source text: the files were not where the compiler had named them, or were left out."));
  for (const {file, lines: texts, times, ms} of files.sort((a, b) => b.ms - a.ms)) {
    const heads = ["bwd ms", "fwd ms", "line", ""].map(title => element("th", {class: "number faint"}, title));
    const rows = texts.map(([line, text], index) => {
      const row = times.get(line), finding = report.findings.findIndex(each => each.file === file && each.line === line);
      return element(
        "tr", {id: anchorOf({file, line}), class: index > 0 && texts[index - 1][0] !== line - 1 ? "gap" : ""},
        element("td", {class: "number"}, row ? figure(row.backward_ms) : ""),
        element("td", {class: "number faint"}, row ? figure(row.forward_ms) : ""),
        element("td", {class: finding < 0 ? "number faint" : "number bad"}, `${finding < 0 ? "" : `#${finding + 1} `}${line}`),
        barCell(row ? row.backward_ms / totalMs : 0, text, "text"));
    });
    section.append(element("h3", {title: file}, `${placeOf({file})} `, element("span", {class: "faint"}, percent(ms / totalMs))),
                   element("div", {class: "scroller"}, element("table", {class: "code"}, element("tr", {}, heads), rows)));
  }
}
