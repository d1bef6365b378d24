// The findings, and the start-up code that fills in every section.
function showFindings(section) {
  if (!report.findings.some(finding => finding.severity === "warning"))
    section.append(element("div", {class: "finding fine"}, report.backward_ms > 0 ? "Nothing stands out." : "No backward pass has been recorded."));
  report.findings.forEach((finding, index) => {
    const warns = finding.severity === "warning";
    const stake = finding.stake_bytes > 0 ? scaled(finding.stake_bytes, "B") : finding.stake_ms > 0 && `${figure(finding.stake_ms)} ms`;
    section.append(element(
      "div", {class: `finding ${finding.severity}`},
      element("p", {}, element("strong", {class: warns ? "bad" : ""}, `#${index + 1} ${warns ? "" : "note: "}${finding.kind} `), linkTo(finding),
              warns && stake ? `, up to ${stake} a step` : "", finding.provisional ? " (provisional)" : ""),
      element("p", {}, finding.message),
      finding.fix ? element("p", {}, element("strong", {}, "Fix: "), finding.fix) : [],
      finding.code ? element("pre", {class: "code"}, finding.code) : []));
  });
}

document.getElementById("summary").append(...report.summary.map(line => element("p", {}, line.replace(/^tapewatch \| /, ""))));
const sections = {findings: showFindings, table: showTable, flame: showFlame, roofline: showRoofline, timeline: showTimeline, source: showSource};
for (const [id, show] of Object.entries(sections)) show(document.getElementById(id));
