// Appended to a report's page by page.sh. It leaves its verdict in the title.
{
  const all = selector => [...document.querySelectorAll(selector)];
  const press = (selector, text) => all(selector).find(button => button.textContent.startsWith(text)).click();
  const column = title => {
    const index = all("#table th").findIndex(head => head.textContent === title);
    return all("#table tbody tr").map(row => row.cells[index].textContent);
  };
  // For the page of `unprofiled_program layers`.
  const layerChecks = {
    "a finding has its line and its code": () => {
      const finding = all(".finding").find(each => each.textContent.includes("stray-broadcast"));
      return finding.querySelector("pre").textContent === "a.view_as(b).sub(b)" &&
        document.querySelector(finding.querySelector("a").hash).textContent.includes("target");
    },
    "layers are folded, and the finding's rows marked": () =>
      all("#table [aria-pressed=true]")[0].textContent === "layer" && column("scope").includes("block*") &&
      column("op").some(name => /^sub.* #\d/.test(name)),
    "dtype and layout are shown": () =>
      column("op").some(name => name.startsWith("tanh float64")) && column("layout").some(text => text.startsWith("strided by t at")),
    "the layers unfold": () => {
      press("#table .controls button", "row");
      return column("scope").some(name => /^block\d+$/.test(name));
    },
  };
  const markupChecks = {
    "findings come first": () => all("section")[0].id === "findings" && all(".finding")[0].textContent.includes("<img src=x>"),
    "names are text": () => all("img, i").length === 0 && column("scope").some(name => name.includes("<\/script><img src=x>")),
    "the table sorts": () => {
      press("#table th button", "op");
      const rising = column("op");
      press("#table th button", "op");
      return rising[0] < rising.at(-1) && column("op")[0] === rising.at(-1) && column("op").at(-1) === rising[0];
    },
    "the table regroups": () => {
      press("#table .controls button", "scope");
      return column("op").length === 2;
    },
    "the flame chart zooms": () => {
      const bars = all(".flame button").length;
      press(".flame button", "exp");
      return bars > 5 && all(".flame button").length === 1;
    },
    "the roofline has its roof and dots": () => all("#roofline .roof").length === 2 && all("#roofline circle").length > 0,
    "the timeline names what is pointed at": () => {
      const canvas = all("canvas")[0], {left, top, width} = canvas.getBoundingClientRect();
      return Array.from({length: width}, (_, x) => x).some(x => {
        canvas.dispatchEvent(new PointerEvent("pointermove", {clientX: left + x, clientY: top + 65}));
        return /^backward: exp .* Recorded at/.test(all("#timeline .detail")[0].textContent);
      });
    },
    "source lines have their times": () =>
      all("#source tr").some(row => row.textContent.includes("exp()") && Number(row.cells[0].textContent) > 0),
    "it fits a phone": () => {
      document.documentElement.style.width = "360px";
      dispatchEvent(new Event("resize"));
      return document.body.scrollWidth <= 360;
    },
  };
  const checks = location.pathname.endsWith("layers.html") ? layerChecks : markupChecks;
  const failed = Object.keys(checks).filter(name => {
    try {
      return !checks[name]();
    } catch {
      return true;
    }
  });
  document.title = failed.length === 0 ? "all checks passed" : `failed: ${failed.join(", ")}`;
}
