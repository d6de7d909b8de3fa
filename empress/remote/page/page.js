// The page's state, and what follows from each change. Users' text only ever becomes textContent.

const PAGE_ROWS = 100;
const MAX_OUTLINES = 2000;
const POLL_MS = 1000;
const AGGREGATES = {
  max: "max(max)",
  min: "min(min)",
  mean: "sum(mean * (cells - nans - masked)) / sum(cells - nans - masked)",
  nans: "sum(nans)",
};

const $ = (id) => document.getElementById(id);
const view = { runs: [], seen: "", at: [], query: "", firstRow: 0, points: [] };
const currentRun = () => view.runs.find((each) => each.run === $("run").value);
const currentVariable = () => currentRun()?.variables[$("var").value];
const currentStep = () => Number($("step").value);
const planeAxes = () => ($("plane").value ? $("plane").value.split(",").map(Number) : []);

function element(tag, text, properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

// Sets a list's entries, and keeps its choice if that is still among them.
function fill(select, entries, fallback = entries[0]) {
  const chosen = select.value;
  select.replaceChildren();
  for (const [value, text] of entries) select.append(element("option", text, { value }));
  select.value = entries.some(([value]) => String(value) === chosen) ? chosen : fallback?.[0];
}

// `load` fetches, and returns the function that shows the result: only the newest call's is used.
function latestOnly(load, showError) {
  let newest = 0;
  return async () => {
    const mine = ++newest;
    const show = await load().catch((error) => () => showError(error.message));
    if (mine === newest) await show?.();
  };
}

async function poll() {
  try {
    view.runs = (await call("catalog")).runs;
    [$("login").hidden, $("main").hidden] = [true, false];
    fill($("run"), view.runs.map((run) => [run.run, `${run.run} · ${run.steps} steps · ${run.state}`]));
    $("status").textContent = view.runs.length ? "" : "The store holds no run yet.";
    if (JSON.stringify(currentRun()) !== view.seen) await showRun();
  } catch (error) {
    const needsToken = error.status === 401;
    [$("login").hidden, $("main").hidden] = [!needsToken, needsToken];
    const isFirstVisit = needsToken && !sessionStorage.getItem("token");
    $("status").textContent = isFirstVisit ? "" : error.message;
    if (needsToken) return;
  }
  setTimeout(poll, POLL_MS);
}

async function showRun() {
  const run = currentRun();
  view.seen = JSON.stringify(run);
  const described = ([name, v]) => [name, `${name} · ${v.dtype} ${v.shape?.join("×") ?? ""} ${v.units ?? ""}`];
  fill($("var"), Object.entries(run?.variables ?? {}).map(described));
  await Promise.all([showSteps(), showResults()]);
}

const showSteps = latestOnly(
  async () => {
    if (!currentRun()) return;
    const { found } = await records({ text: "steps", run: $("run").value, columns: ["step", "time"] });
    return () => {
      const entries = found.map((s) => [s.step, s.time === null ? s.step : `${s.step} · t = ${shown(s.time)}`]);
      fill($("step"), entries, entries.at(-1));
      if ($("follow").checked) $("step").selectedIndex = entries.length - 1;
      return showVariable();
    };
  },
  (message) => ($("status").textContent = message),
);

function showVariable() {
  const axes = [...Array(currentVariable()?.ndim ?? 0).keys()];
  const pairs = axes.flatMap((a) => axes.slice(a + 1).map((b) => [`${a},${b}`, `axes ${a} and ${b}`]));
  fill($("plane"), axes.length === 1 ? [["0", "axis 0"]] : pairs);
  return Promise.all([showSlice(), showHistory()]);
}

async function outlines(text, picture) {
  const box = picture.box.start.map((first, axis) => `${first}:${picture.box.stop[axis]}`).join();
  const isCells = /^\s*cells/i.test(text);
  const { found } = await records({
    text,
    box,
    run: $("run").value,
    var: isCells ? null : $("var").value,
    steps: $("step").value,
    columns: isCells ? ["index"] : ["start", "stop"],
    rows: [0, MAX_OUTLINES],
  });
  return isCells ? found.map(({ index }) => ({ start: index, stop: index.map((i) => i + 1) })) : found;
}

const showSlice = latestOnly(
  async () => {
    if (!currentVariable()) throw new Error("");
    const axes = planeAxes();
    const plane = { run: $("run").value, var: $("var").value, step: currentStep(), axes, at: view.at };
    const picture = await call("slice", plane);
    const hasPlaces = /^\s*(chunks|cells|tags)/i.test(view.query);
    const [chunks, tags, hits] = await Promise.all([
      outlines("chunks", picture),
      outlines("tags", picture),
      hasPlaces ? outlines(view.query, picture).catch(() => []) : [], // its error shows under the query
    ]);
    return () => {
      drawSlice($("slice"), picture, axes, { chunks, tags, hits });
      showIndices(picture, axes);
      const count = (found, noun) => `${found.length}${found.length < MAX_OUTLINES ? "" : "+"} ${noun}${found.length === 1 ? "" : "s"}`;
      const place = picture.box.start.map((i, a) => (axes.includes(a) ? `${i}:${picture.box.stop[a]}` : i));
      $("slice-note").textContent =
        `${plane.var}[${place.join(", ")}] at step ${plane.step}` +
        (picture.stride > 1 ? `, one cell in ${picture.stride}` : "") +
        `: ${count(chunks, "chunk")}, ${count(hits, "hit")}, ${count(tags, "tag")}`;
    };
  },
  (message) => {
    cleared($("slice"));
    $("slice-note").textContent = message;
  },
);

// A slider for each axis that the plane crosses. They are reused, so that they keep the focus.
function showIndices(picture, axes) {
  const crossed = [...picture.box.start.keys()].filter((axis) => !axes.includes(axis));
  if ($("indices").dataset.axes !== crossed.join()) {
    $("indices").dataset.axes = crossed.join();
    $("indices").replaceChildren(...crossed.map((axis) => element("label", ` axis ${axis} `)));
    for (const [i, axis] of crossed.entries()) {
      const onchange = (event) => {
        view.at[axis] = event.target.valueAsNumber;
        showSlice();
      };
      $("indices").children[i].append(element("input", "", { type: "range", onchange }));
    }
  }
  for (const [i, axis] of crossed.entries()) {
    const { bounds, box } = picture;
    const ends = { min: bounds.start[axis], max: bounds.stop[axis] - 1, value: box.start[axis] };
    Object.assign($("indices").children[i].lastChild, ends);
  }
}

const showHistory = latestOnly(
  async () => {
    if (!currentVariable()) throw new Error("");
    const text =
      `select step, time, (${AGGREGATES[$("statistic").value]})::double as value from chunks ` +
      "where var = $var group by step, time order by step";
    const { found } = await records({ text, run: $("run").value, params: { var: $("var").value } });
    return () => {
      drawHistory($("history"), (view.points = found), currentStep());
      $("history-note").textContent = `${$("statistic").value} of ${$("var").value} in ${found.length} steps`;
    };
  },
  (message) => {
    cleared($("history"));
    $("history-note").textContent = message;
  },
);

const showResults = latestOnly(
  async () => {
    if (!view.query) return () => showTable({ columns: [], rows: [], length: 0 });
    const run = /^\s*runs/i.test(view.query) ? null : currentRun()?.run;
    const answer = await call("query", { text: view.query, run, rows: [view.firstRow, view.firstRow + PAGE_ROWS] });
    return () => showTable(answer);
  },
  (message) => {
    showTable({ columns: [], rows: [], length: 0 });
    Object.assign($("error"), { hidden: false, textContent: message });
  },
);

function showTable({ columns, rows, length }) {
  const line = (tag, cells) => {
    const row = element("tr", "");
    row.append(...cells.map((cell) => element(tag, shown(cell))));
    return row;
  };
  $("results").replaceChildren(line("th", columns));
  for (const cells of rows) {
    const row = $("results").appendChild(line("td", cells));
    const found = Object.fromEntries(columns.map((name, i) => [name, cells[i]]));
    if (!Number.isInteger(found.step)) continue;
    const onkeydown = (event) => event.key === "Enter" && goTo(found);
    Object.assign(row, { className: "placed", tabIndex: 0, onclick: () => goTo(found), onkeydown });
  }
  const last = view.firstRow + rows.length;
  $("count").textContent = length ? `rows ${view.firstRow + 1} to ${last} of ${length}` : "no rows";
  [$("previous").disabled, $("next").disabled] = [!view.firstRow, last >= length];
  [$("error").hidden, $("pager").hidden] = [true, !columns.length];
}

// Shows the slice through the middle of a row's chunk, tag or cell.
function goTo({ step, var: name, start, stop, index }) {
  $("follow").checked = false;
  $("step").value = step;
  if (Object.hasOwn(currentRun().variables, name)) $("var").value = name;
  const isBox = Array.isArray(start) && Array.isArray(stop);
  const middle = isBox ? start.map((first, axis) => Math.floor((first + stop[axis]) / 2)) : index;
  view.at = Array.isArray(middle) ? middle : view.at;
  showVariable();
}

function turnPage(pages) {
  view.firstRow += pages * PAGE_ROWS;
  showResults();
}

$("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("token").value.trim());
  poll();
};
$("ask").onsubmit = (event) => {
  event.preventDefault();
  [view.query, view.firstRow] = [$("text").value.trim(), 0];
  showResults();
  showSlice();
};
$("step").onchange = () => {
  $("follow").checked = $("step").selectedIndex === $("step").length - 1;
  drawHistory($("history"), view.points, currentStep());
  showSlice();
};
$("run").onchange = () => {
  view.firstRow = 0;
  showRun();
};
$("var").onchange = showVariable;
$("follow").onchange = showSteps;
$("plane").onchange = showSlice;
$("statistic").onchange = showHistory;
$("previous").onclick = () => turnPage(-1);
$("next").onclick = () => turnPage(1);

tokenFromAddress();
poll();
