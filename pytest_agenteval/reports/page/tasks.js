// The list of tasks. What it shows follows from the address alone, so every view has a link and Back works.
//
// A `source` supplies what the rows do not hold:
//   details(row), reasons(rows), search(words) and inCell(state), which may be async; the last two give sets of positions
//   searchDelay, if a search is too costly to make for every letter
//   pictureAt(file), and trialTools(row, trial), which gives any elements to add to a trial's heading

const PAGE_SIZE = 100;
const MOST_GRID_MARKS = 1200;
const FILTERS = ["q", "status", "tag", "change", "flaky", "expected", "got"];
const CHANGES = ["broken", "worse", "fixed", "better", "changed", "added"];
const count = (marks, letter) => marks.split(letter).length - 1;
const worstFirst = (a, b) => a.rate - b.rate;
const ORDERS = {
  "": (a, b) => a.changeRank - b.changeRank || worstFirst(a, b),
  file: () => 0,
  id: (a, b) => (a.id < b.id ? -1 : 1),
  score: (a, b) => a.score - b.score,
  latency: (a, b) => b.latency - a.latency,
  cost: (a, b) => b.cost - a.cost,
};
const STATUSES = {
  "not passed": (row) => row.status !== "passed",
  failed: (row) => row.status !== "passed" && row.marks.includes("f"),
  error: (row) => row.marks.includes("e"),
  passed: (row) => row.status === "passed",
};

function rowOf([id, name, tags, marks, score, latency, cost, needs, change, others], position) {
  const passes = count(marks, "p");
  const hasPassed = passes / marks.length >= needs && count(marks, "e") < marks.length;
  const status = hasPassed ? "passed" : marks.includes("f") ? "failed" : marks.includes("e") ? "error" : "not run";
  // Trials that are still to come do not make a task one of the worst.
  const rate = status === "not run" ? 1.5 : passes / (marks.length - count(marks, "n") || 1);
  const changeRank = change ? CHANGES.indexOf(change[0]) : CHANGES.length;
  return { id, name, tags, marks, score, latency, cost, change, others, position, passes, status, rate, changeRank, flaky: passes > 0 && marks.includes("f") };
}

class TaskList {
  constructor(source) {
    this.source = source;
    this.form = document.querySelector(".controls");
    this.views = new Map();
    this.renders = 0;
    this.form.addEventListener("submit", (event) => event.preventDefault());
    this.form.addEventListener("input", (event) => this.applyControls(event.target.name));
    byId("more").addEventListener("click", () => this.showUpTo(this.shown + PAGE_SIZE));
    addEventListener("popstate", () => this.render({ reveal: true }));
    this.load({ reveal: true });
  }

  // The viewer calls this again when a run in progress has more to show.
  load(options) {
    const { rows, others } = JSON.parse(byId("rows").textContent);
    Object.assign(this, { rows: rows.map(rowOf), others, found: {} });
    const height = Math.min(this.rows[0]?.marks.length || 1, MOST_MARKS);
    const worst = [...this.rows].sort(worstFirst).slice(0, Math.min(MOST_GRID_MARKS / height, 240));
    const column = (row) => Object.assign(linkTo(addressOf({ task: row.id }), "", ...marksView(row.marks)), { title: row.id, ariaLabel: row.id });
    byId("grid").replaceChildren(...worst.map(column));
    return this.render(options);
  }

  go(state, { replace = false } = {}) {
    history[replace ? "replaceState" : "pushState"](null, "", addressOf(state));
  }

  applyControls(changed) {
    const { grader, expected, got, q } = stateInAddress();
    // One step back undoes a whole search, and not a letter of it.
    this.go({ grader, expected, got, ...Object.fromEntries(new FormData(this.form)) }, { replace: changed === "q" && Boolean(q) });
    this.render();
  }

  async render({ reveal = false, keepLength = false } = {}) {
    const state = stateInAddress();
    const turn = ++this.renders;
    this.showTab(state.tab);
    for (const control of this.form.elements) {
      if (control.type === "checkbox") control.checked = Boolean(state[control.name]);
      else if (control.value !== (state[control.name] ?? "")) control.value = state[control.name] ?? "";
    }
    const matching = await this.select(state);
    if (turn !== this.renders) return;
    // A task that is linked to is shown, however far down it would be.
    const at = matching.findIndex((row) => row.id === state.task);
    const length = keepLength ? Math.max(this.shown, PAGE_SIZE) : PAGE_SIZE;
    if (at >= length) matching.unshift(...matching.splice(at, 1));
    this.matching = matching;
    for (const [id, { view }] of this.views) if (id !== state.task && !keepLength) view.open = false;
    this.showUpTo(length);
    const view = at >= 0 && this.views.get(state.task).view;
    if (view) view.open = true;
    if (view && reveal) view.scrollIntoView({ block: "start" });
    if (state.task && !this.rows.some((row) => row.id === state.task)) byId("shown").append(`. This run has no task ${state.task}`);
  }

  showTab(name) {
    const tabs = [...document.querySelectorAll("[data-tab]")];
    const wanted = tabs.some((tab) => tab.dataset.tab === name) ? name : "tasks";
    for (const tab of tabs) tab.ariaCurrent = String(tab.dataset.tab === wanted);
    for (const panel of document.querySelectorAll("[data-panel]")) panel.hidden = panel.dataset.panel !== wanted;
  }

  async select(state) {
    const query = (state.q ?? "").trim().toLowerCase();
    if (query && document.activeElement === byId("search") && this.source.searchDelay && !this.found[JSON.stringify(query)]) {
      // The next letter may be on its way.
      await new Promise((resolve) => setTimeout(resolve, this.source.searchDelay));
      if (state.q !== stateInAddress().q) return [];
    }
    const remembered = (key, find) => (this.found[JSON.stringify(key)] ??= find());
    const found = query && (await remembered(query, () => this.source.search(query.split(/\s+/), this.rows)));
    const inCell = state.expected && (await remembered([state.grader, state.expected, state.got], () => this.source.inCell(state, this.rows)));
    const differs = (row) => row.others.some((marks) => count(marks, "p") * row.marks.length !== row.passes * marks.length);
    const wanted = (row) =>
      (!Object.hasOwn(STATUSES, state.status) || STATUSES[state.status](row)) &&
      (!state.tag || row.tags.includes(state.tag)) &&
      (!state.flaky || row.flaky) &&
      (!state.change || (state.change === "differs" ? differs(row) : row.change?.[0] === state.change)) &&
      (!found || found.has(row.position)) &&
      (!inCell || inCell.has(row.position));
    const order = ORDERS[Object.hasOwn(ORDERS, state.sort) ? state.sort : ""];
    const isExact = (row) => Boolean(query) && row.id.toLowerCase() === query;
    return this.rows.filter(wanted).sort((a, b) => isExact(b) - isExact(a) || order(a, b));
  }

  showUpTo(length) {
    const state = stateInAddress();
    const rows = this.matching.slice(0, (this.shown = length));
    const fresh = rows.filter((row) => this.views.get(row.id)?.marks !== row.marks);
    for (const row of fresh) this.views.set(row.id, { marks: row.marks, view: this.taskView(row) });
    const views = rows.map((row) => this.views.get(row.id).view);
    const list = byId("tasks");
    if (views.length !== list.children.length || views.some((view, index) => view !== list.children[index])) list.replaceChildren(...views);
    byId("more").hidden = rows.length === this.matching.length;
    byId("clear").hidden = !FILTERS.some((name) => state[name]);
    const cell = state.expected ? ` with expected “${state.expected}” and got “${state.got}”` : "";
    const matches = this.matching.length < this.rows.length ? `; ${this.matching.length} match${cell}` : cell;
    byId("shown").textContent = `Showing ${rows.length} of ${this.rows.length} tasks${matches}`;
    if (fresh.length) this.addReasons(fresh);
  }

  async addReasons(rows) {
    const places = rows.map((row) => this.views.get(row.id).view.querySelector(".why"));
    (await this.source.reasons(rows)).forEach((reason, index) => (places[index].textContent = reason));
  }

  taskView(row) {
    const [change, before] = row.change ?? [];
    const passesOf = (marks) => `${count(marks, "p")}/${marks.length}`;
    const name = make(
      "span", "name", make("b", "", row.id), row.name && make("span", "quiet", `${row.name} `),
      row.flaky && make("span", "chip strong", "flaky"),
      change && make("span", `chip ${change}`, before ? `${change}: was ${before}` : change),
      ...row.others.map((marks, index) => marks && !change && make("span", "chip", `${this.others[index]}: ${passesOf(marks)}`)),
      ...row.tags.map((tag) => make("span", "chip", tag)),
    );
    const marks = Object.assign(make("span", "marks", ...marksView(row.marks)), { ariaHidden: "true" });
    const latency = row.latency < 1000 ? `${row.latency}ms` : `${(row.latency / 1000).toFixed(1)}s`;
    const numbers = make("span", "quiet number", `${passesOf(row.marks)} · ${latency}`);
    const title = make("summary", "", badge(row.status), name, marks, numbers, make("span", "why quiet"));
    const view = make("details", "task", title);
    title.addEventListener("click", () => {
      const state = stateInAddress();
      if (!view.open || state.task === row.id) this.go({ ...state, task: view.open ? "" : row.id, trial: "" });
    });
    view.addEventListener("toggle", async () => view.append(make("div", "body", ...this.taskBody(row, await this.source.details(row)))), { once: true });
    return view;
  }

  taskBody(row, task) {
    const state = stateInAddress();
    const trialsOf = (side) => {
      const linked = side.own && state.task === row.id && side.trials.find((trial) => String(trial.number) === state.trial);
      const inCell = state.expected && side.trials.find((trial) => trial.labels.some(([expected, got]) => expected === state.expected && (got ?? "invalid") === state.got));
      const first = linked || inCell || side.trials.find((trial) => trial.status !== "passed") || side.trials[0];
      return side.trials.map((trial) => this.trialView(row, side, trial, trial === first));
    };
    const columns = task.sides.map((side) => make("div", "side", make("h3", "", side.name), ...trialsOf(side)));
    return [
      commandView(task),
      ...taskParts(task, this.source.pictureAt),
      ...(task.between ? diffSteps("How the replies differ", task.between, task.sides.map((side) => side.name)) : []),
      ...(this.others.length ? [make("div", "sides", ...columns)] : [...columns[0].children].slice(1)),
    ];
  }

  trialView(row, side, trial, open) {
    const tools = side.own ? this.source.trialTools(row, trial) : [];
    const title = make("summary", "", make("b", "", `Trial ${trial.number}`), badge(trial.status), make("span", "quiet", trial.facts), ...tools);
    const view = make("details", "trial", title);
    title.addEventListener("click", (event) => {
      if (side.own && !view.open && !event.target.closest("a")) this.go({ ...stateInAddress(), task: row.id, trial: trial.number }, { replace: true });
    });
    view.addEventListener("toggle", () => view.append(make("div", "body", ...trialParts(trial))), { once: true });
    view.open = open;
    return view;
  }
}
