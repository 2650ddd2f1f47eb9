
// Steps through a run's trials, and saves the marks.

class Reviewer {
  constructor(source) {
    this.source = source;
    this.rows = JSON.parse(byId("rows").textContent).rows.map(rowOf);
    this.drafts = new Map(); // notes that have no mark yet, by their place in the queue
    this.work = Promise.resolve();
    const actions = {
      previous: () => this.move(-1),
      next: () => this.move(1),
      right: () => this.mark(true),
      wrong: () => this.mark(false),
      unmark: () => this.mark(null),
    };
    const keys = { k: "previous", ArrowLeft: "previous", j: "next", ArrowRight: "next", r: "right", w: "wrong", u: "unmark" };
    for (const [id, action] of Object.entries(actions)) byId(id).addEventListener("click", () => this.inTurn(action));
    addEventListener("keydown", (event) => {
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      if (event.target.matches("input, select")) {
        if (["Enter", "Escape"].includes(event.key)) event.target.blur();
      } else if (event.key === "n") {
        event.preventDefault();
        byId("note").focus();
      } else if (Object.hasOwn(keys, event.key) && !event.repeat) this.inTurn(actions[keys[event.key]]);
    });
    byId("note").addEventListener("input", () => this.drafts.set(this.queue[this.at], byId("note").value));
    byId("note").addEventListener("change", () => this.inTurn(() => this.given && this.save(this.given.right)));
    byId("which").addEventListener("change", (event) => {
      event.target.blur();
      location.hash = addressOf({ which: event.target.value });
    });
    addEventListener("popstate", () => this.inTurn(() => this.show()));
    this.inTurn(() => Promise.all([this.show(), this.showAgreement()]));
  }

  // Keys come faster than replies. In turn, each applies to the trial that the one before it has led to.
  inTurn(action) {
    this.work = this.work.then(action).catch(showTrouble);
  }

  async show() {
    const { which = "", task, trial } = stateInAddress();
    if (which !== this.which) {
      const wanted = (mark) => (which ? mark === which : mark !== "n");
      this.queue = this.rows.flatMap((row) => [...row.marks].flatMap((mark, index) => (wanted(mark) ? [{ row, number: index + 1 }] : [])));
      byId("which").value = this.which = which;
    }
    this.at = Math.max(this.queue.findIndex(({ row, number }) => row.id === task && (!trial || String(number) === trial)), 0);
    byId("marking").hidden = !this.queue.length;
    byId("place").textContent = this.queue.length ? `${this.at + 1} of ${this.queue.length}` : "There are no such trials.";
    if (!this.queue.length) return byId("shown-trial").replaceChildren();
    const { row, number } = this.queue[this.at];
    const details = await this.source.details(row);
    const shown = details.sides[0].trials.find((each) => each.number === number);
    const title = make("h1", "", linkTo(`${RUN}${addressOf({ task: row.id, trial: number })}`, "", row.id), make("small", "", ` trial ${number}`));
    const facts = make("p", "", badge(shown.status), " ", make("span", "quiet", shown.facts));
    byId("shown-trial").replaceChildren(...[title, facts, ...taskParts(details, this.source.pictureAt), ...trialParts(shown)].filter(Boolean));
    this.canMark = details.markable.includes(number);
    for (const control of byId("marking").querySelectorAll("button, input")) control.disabled = !this.canMark;
    byId("question").textContent = this.canMark ? "Is this reply right?" : "This trial has no reply to mark.";
    this.showMark(details.marks[number]);
  }

  showMark(given) {
    this.given = given;
    byId("right").ariaPressed = String(given?.right === true);
    byId("wrong").ariaPressed = String(given?.right === false);
    byId("note").value = this.drafts.get(this.queue[this.at]) ?? given?.note ?? "";
  }

  async showAgreement() {
    // The server has escaped everything in it.
    byId("agreement").innerHTML = await (await ask(`${RUN}/agreement`)).text();
  }

  move(by) {
    const { row, number } = this.queue[this.at + by] ?? {};
    if (!row || !by) return;
    history.pushState(null, "", addressOf({ which: this.which, task: row.id, trial: number }));
    return this.show();
  }

  async mark(right) {
    if (!this.canMark) return;
    await this.save(right);
    if (right === null) return;
    // The task's other trials may have said the very same, and so have this mark already.
    const { row } = this.queue[this.at];
    const { marks } = await this.source.details(row);
    const step = this.queue.slice(this.at + 1).findIndex((each) => each.row !== row || !marks[each.number]);
    await this.move(step + 1);
  }

  async save(right) {
    const { row, number } = this.queue[this.at];
    const note = byId("note").value;
    this.drafts.delete(this.queue[this.at]);
    await ask(`${RUN}/marks`, { method: "POST", body: JSON.stringify({ position: row.position, trial: number, right, note }) });
    this.showMark(right === null ? undefined : { right, note });
    await this.showAgreement();
  }
}
