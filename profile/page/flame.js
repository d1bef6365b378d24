// The flame graph of backward time: scopes, then lines, then ops.
function scopeTree() {
  const makeNode = (name, parent) => ({name, parent, ms: 0, flaggedMs: 0, children: new Map()});
  const root = makeNode("backward", null);
  for (const row of report.rows.filter(each => each.backward_ms > 0)) {
    const path = [root];
    for (const name of [...row.scope.split("/"), placeOf(row), nameOf(row)].filter(Boolean)) {
      const outer = path.at(-1);
      if (!outer.children.has(name)) outer.children.set(name, makeNode(name, outer));
      path.push(outer.children.get(name));
    }
    for (const node of path) {
      node.ms += row.backward_ms;
      node.flaggedMs += flaggedRows.has(row) ? row.backward_ms : 0;
    }
  }
  return root;
}

function showFlame(section) {
  const LEVEL_HEIGHT = 26, THINNEST = 0.002, DEEPEST = 64;
  const chart = element("div", {class: "flame"}), detail = element("p", {class: "faint detail"});

  function draw(top) {
    let levels = 0;
    const describe = node => `${node.name}: ${figure(node.ms)} ms, ${percent(node.ms / totalMs)} of backward`;
    function place(node, left, level) {
      const width = node.ms / top.ms;
      if (!(width >= THINNEST) || level === DEEPEST) return;
      levels = Math.max(levels, level + 1);
      chart.append(element("button", {
        class: node.flaggedMs > node.ms / 2 ? "flagged" : "",
        style: `left: ${100 * left}%; width: ${100 * width}%; top: ${level * LEVEL_HEIGHT}px`,
        title: describe(node),
        click: () => draw(node === top ? top.parent ?? top : node),
      }, `${node.name} ${percent(node.ms / totalMs)}`));
      for (const child of [...node.children.values()].sort((a, b) => b.ms - a.ms)) {
        place(child, left, level + 1);
        left += child.ms / top.ms;
      }
    }
    chart.replaceChildren();
    place(top, 0, 0);
    chart.style.height = `${levels * LEVEL_HEIGHT}px`;
    detail.textContent = top.parent ? `${describe(top)}. Click the top bar to go back.` : "Click a bar to zoom in.";
  }

  draw(scopeTree());
  section.append(chart, detail);
}
