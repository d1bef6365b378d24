// The timeline of the traced step.
function showTimeline(section) {
  const events = report.events.map(([kind, onDevice, index, start, duration, cause]) => (
    {kind, index, cause, start: start / 1e6, end: (start + duration) / 1e6, lane: kind === "pass" ? 0 : 1 + onDevice}));
  const length = events.reduce((latest, event) => Math.max(latest, event.end), 0);
  if (length === 0) {
    section.append(remark("This profile has no events."));
    return;
  }
  const LANE = 30, AXIS = 20, LEFT = 52;
  const lanes = ["passes", "host", "device"].slice(0, report.device === "cpu" ? 2 : 3);
  const canvas = element("canvas", {role: "img", "aria-label": "Timeline of one step"});
  const slider = (label, value) => element("input", {type: "range", min: 0, max: 1, step: 0.0001, value, "aria-label": label, input: draw});
  const zoom = slider("Zoom", 0), position = slider("Position", 0.5);
  const hint = `Step ${report.traced_step}${report.trace_is_cut ? ", cut to the end of forward and the start of backward" : ""}. ` +
    "Forward is green and backward blue. Point at a node to see the op that it came from.";
  const detail = element("p", {class: "faint detail"}, hint);
  let hovered = null, xOf = null;

  function titleOf(event) {
    if (event.kind === "pass") return `${report.passes[event.index].call}() ${placeOf(report.passes[event.index])}`;
    const row = report.rows[event.index];
    if (event.kind === "wait") return `wait for the device ${row ? placeOf(row) : ""}`;
    return `${event.kind === "forward" ? row.op : nameOf(row)} ${placeOf(row)} ${row.scope}`;
  }

  function draw() {
    const width = section.clientWidth, height = AXIS + LANE * lanes.length, style = getComputedStyle(canvas);
    const colour = name => style.getPropertyValue(`--${name}`);
    const span = length / Math.max(2, events.length / 4) ** zoom.valueAsNumber, from = (length - span) * position.valueAsNumber;
    xOf = ms => LEFT + (width - LEFT) * (ms - from) / span;
    Object.assign(canvas, {width: width * devicePixelRatio, height: height * devicePixelRatio});
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px system-ui, sans-serif";
    for (const event of events) {
      const left = Math.max(xOf(event.start), LEFT), right = Math.min(xOf(event.end), width), top = AXIS + LANE * event.lane;
      if (right < left) continue;
      const isMarked = hovered && (event === hovered || event === events[hovered.cause]);
      pen.fillStyle = colour(isMarked ? "bad" : event.kind === "forward" || event.kind === "backward" ? event.kind : "other");
      pen.fillRect(left, top + 2, Math.max(right - left - (right - left > 3 ? 1 : 0), isMarked ? 2 : 0.3), LANE - 4);
      const letters = Math.floor((right - left - 8) / 6.5);
      pen.fillStyle = colour("paper");
      if (letters >= 3) pen.fillText(titleOf(event).slice(0, letters), left + 3, top + 19);
    }
    pen.fillStyle = colour("faint");
    lanes.forEach((name, lane) => pen.fillText(name, 4, AXIS + LANE * lane + 19));
    const least = 90 * span / Math.max(width - LEFT, 1), decade = 10 ** Math.floor(Math.log10(least));
    const tick = [1, 2, 5, 10].map(factor => factor * decade).find(step => step >= least);
    for (let count = Math.ceil(from / tick); count * tick < from + span; ++count) {
      pen.fillRect(xOf(count * tick), 3, 1, AXIS - 3);
      pen.fillText(`${Number((count * tick).toPrecision(9))} ms`, xOf(count * tick) + 3, 13);
    }
  }

  function hover({offsetX, offsetY}) {
    const lane = Math.floor((offsetY - AXIS) / LANE);
    hovered = events.find(event => event.lane === lane && xOf(event.start) - 1 <= offsetX && offsetX <= xOf(event.end) + 1);
    const cause = hovered && events[hovered.cause];
    detail.textContent = !hovered ? hint : `${hovered.kind}: ${titleOf(hovered)}, ${figure(hovered.end - hovered.start)} ms` +
      (cause ? `. Recorded at ${figure(cause.start)} ms, in ${figure(cause.end - cause.start)} ms.` : ".");
    draw();
  }

  fill(canvas, {pointermove: hover, pointerdown: hover}, []);
  section.append(element("div", {class: "controls"}, element("label", {}, "Zoom ", zoom), element("label", {}, "Position ", position)),
                 canvas, detail);
  keepDrawn(draw);
}
