"use strict";

const MOST_LINKS = 40;
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const numbers = (text) => text.split(" ").filter(Boolean).map(Number);
const place = (row) => (row.dataset.line ? `line ${row.dataset.line}` : `statement ${Number(row.dataset.at) + 1}`);
const serves = (row) => row.classList.contains("serves");
const cost = (rows) => Math.round(rows.reduce((sum, row) => sum + Number(row.dataset.cost), 0));

// Scrolls one pane, and leaves the page where it is.
function reveal(pane, element) {
  const top = element.getBoundingClientRect().top - pane.getBoundingClientRect().top;
  const height = element.offsetHeight;
  if (top < height || top > pane.clientHeight - height) pane.scrollTop += top - pane.clientHeight / 3;
}

// The rows that `next` leads to, step by step. It stops at those that do more than serve others.
function reach(start, next) {
  const found = new Set(start.flatMap(next));
  for (const row of found) if (serves(row)) for (const each of next(row)) found.add(each);
  return [...found].sort((a, b) => a.dataset.at - b.dataset.at);
}

class Side {
  constructor(section) {
    this.section = section;
    this.rows = [...section.querySelectorAll(".row[data-at]")];
    for (const part of ["listing", "ranges", "profile", "band", "status", "code"]) {
      this[part] = section.querySelector(`.${part}`);
    }
    this.hint = this.status.textContent;
    this.peak = this.rows[section.dataset.peak];
    this.sources = new Map(this.rows.map((row) => [row, numbers(row.dataset.from).map((at) => this.rows[at])]));
    this.users = new Map(this.rows.map((row) => [row, []]));
    for (const [row, sources] of this.sources) for (const source of sources) this.users.get(source).push(row);

    section.addEventListener("click", (event) => this.click(event));
    section.querySelector("form").addEventListener("submit", (event) => {
      event.preventDefault();
      go(`#${section.id}-l${event.target.line.valueAsNumber}`);
    });
    if (this.peak) reveal(this.listing, this.peak);
  }

  address(row) {
    return `#${this.section.id}-s${row.dataset.at}`;
  }

  click({ target, clientX }) {
    let row = target.closest(".to-peak") ? this.peak : target.closest(".row[data-at]");
    if (target.closest(".profile")) {
      const box = this.profile.getBoundingClientRect();
      row = this.rows[Math.floor(((clientX - box.left) / box.width) * this.rows.length)];
    }
    if (row && !target.closest("a") && getSelection().isCollapsed) go(this.address(row));
  }

  // Text stays text, and a list of rows becomes links to them.
  say(...parts) {
    const link = (row) => {
      const textContent = row.dataset.line || `#${Number(row.dataset.at) + 1}`;
      return [Object.assign(document.createElement("a"), { href: this.address(row), tabIndex: -1, textContent }), " "];
    };
    const links = (rows) => [...rows.slice(0, MOST_LINKS).flatMap(link), rows.length > MOST_LINKS ? "… " : ""];
    this.status.replaceChildren(...parts.flatMap((part) => (Array.isArray(part) ? links(part) : part)));
  }

  paint(rows, name) {
    for (const row of rows) row.classList.add(name);
  }

  clear() {
    for (const name of ["chosen", "in-scope", "in-range", "current", "same-line", "related"]) {
      for (const element of this.section.querySelectorAll(`.${name}`)) element.classList.remove(name);
    }
    this.band.hidden = true;
    this.current = null;
    this.say(this.hint);
  }

  selectValue(first) {
    const mentions = [...this.section.querySelectorAll(`[href="#${this.section.id}-v${first}"]`)];
    const value = mentions.find((each) => each.classList.contains("value"));
    if (!value) return;
    const held = this.rows.slice(first, Number(value.dataset.last) + 1);
    const runs = value.dataset.live.split(" ").filter(Boolean);
    const live = runs.map((run) => run.split("-").map(Number)).flatMap(([a, b]) => this.rows.slice(a, b + 1));
    const uses = [...new Set(mentions.map((each) => each.closest(".row")))].filter((row) => row && row !== held[0]);
    this.paint(mentions, "chosen");
    this.paint(held, "in-scope");
    this.paint(live, "in-range");
    this.band.hidden = false;
    this.band.style.left = `${(100 * first) / this.rows.length}%`;
    this.band.style.width = `${(100 * held.length) / this.rows.length}%`;
    const size = value.querySelector(".size").textContent;
    const summary = `${value.title}, ${size}. Live in ${live.length} of the ${held.length} statements that hold it.`;
    this.say(summary, " Defined at ", [held[0]], "released after ", held.slice(-1), `${counted(uses.length, "use")} `, uses);
    reveal(this.ranges, value);
    this.current = document.activeElement.closest(".row") ?? held[0];
    if (!this.listing.contains(document.activeElement)) reveal(this.listing, held[0]);
  }

  selectLine(line) {
    const rows = this.rows.filter((each) => Number(each.dataset.line) === line);
    const row = rows.find((each) => !serves(each)) ?? rows[0];
    if (row) this.selectRow(row);
    else this.say(`No statement here comes from line ${line}.`);
  }

  // Passes keep sends, calls and control flow, with their lines. The rest is matched by which of those it serves.
  selectRow(row) {
    const other = sides.find((side) => side !== this);
    const served = serves(row) ? reach([row], (each) => this.users.get(each)).filter((each) => !serves(each)) : [row];
    const lines = new Set(served.map((each) => each.dataset.line).filter(Boolean));
    const copies = other.rows.filter((each) => !serves(each) && lines.has(each.dataset.line));
    const work = reach(copies, (each) => other.sources.get(each));
    const defined = (each) => each.querySelector(`[href$="-v${each.dataset.at}"]`)?.textContent;
    const isSame = (each) => each.dataset.line === row.dataset.line || (defined(row) && defined(each) === defined(row));
    const kept = serves(row) ? work.filter(isSame) : copies;
    const direct = reach(copies, (each) => (serves(each) ? [] : other.sources.get(each)));
    const shown = kept.length ? kept : direct.length ? direct : copies;

    this.current = row;
    this.paint([row], "current");
    this.paint(served, "related");
    const held = row.querySelector(".bytes").textContent;
    const title = row === this.peak ? `The peak is at ${place(row)}` : `At ${place(row)}`;
    const facts = `${title}: ${held} ${this.listing.querySelectorAll(".heads span span")[1].textContent}, cost ${cost([row])}. `;
    this.say(facts, ...(serves(row) && served.length ? ["It serves ", served] : []));
    reveal(this.listing, row);

    other.paint(shown, "same-line");
    other.paint([...copies, ...work], "related");
    const subject = `${this.section.id === "before" ? "The input's" : "The result's"} ${place(row)}`;
    const total = `${counted(shown.length, "statement")} here, of cost ${cost(shown)}: `;
    if (kept.length) other.say(`${subject} is ${total}`, shown);
    else if (direct.length) other.say(`${subject} has no copy. What it serves gets its operands from ${total}`, shown);
    else if (copies.length) other.say(`${subject} is folded into ${total}`, shown);
    else other.say(`${subject} ${this.section.id === "before" ? "was folded away" : "is new"}: it has no counterpart here.`);
    if (shown.length) reveal(other.listing, shown[0]);
  }
}

const sides = [...document.querySelectorAll("section")].map((section) => new Side(section));
const view = document.getElementById("view");
const show = (name) => (view.value = document.querySelector("main").dataset.view = name);

// The address is the whole selection, so that it survives a reload and can be passed on.
function select() {
  for (const side of sides) side.clear();
  const [, name, kind, number] = /^#(before|after)-([vsl])(\d+)$/.exec(location.hash) ?? [];
  const side = sides.find((each) => each.section.id === name);
  if (!side) return;
  if (view.value !== "both") show(name);
  if (kind === "v") side.selectValue(Number(number));
  else if (kind === "l") side.selectLine(Number(number));
  else if (side.rows[number]) side.selectRow(side.rows[number]);
  side.code.scrollIntoView({ block: "nearest" });
}

function go(address, record = "pushState") {
  history[address === location.hash ? "replaceState" : record](null, "", address);
  select();
}

// Each pane is one tab stop. In the code, up and down select lines, and left and right go through a line's values.
function move(pane, key) {
  const step = { ArrowUp: -1, ArrowDown: 1, ArrowLeft: -1, ArrowRight: 1, PageUp: -15, PageDown: 15, Home: -1e9, End: 1e9 }[key];
  if (!step) return false;
  const after = (items, item) => items[Math.max(0, Math.min(items.indexOf(item) + step, items.length - 1))];
  const side = sides.find((each) => each.listing === pane);
  if (side?.rows.length && key !== "ArrowLeft" && key !== "ArrowRight") {
    go(side.address(side.current || key === "Home" || key === "End" ? after(side.rows, side.current) : (side.peak ?? side.rows[0])), "replaceState");
    pane.focus({ preventScroll: true });
    return true;
  }
  const next = after([...((side ? side.current : pane)?.querySelectorAll("a") ?? [])], document.activeElement);
  if (!next || next === document.activeElement) return false;
  next.focus();
  return true;
}

view.addEventListener("change", () => show(view.value));
addEventListener("popstate", select);
document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const pane = link.closest(".pane");
  go(link.hash);
  if (!link.isConnected) pane.focus({ preventScroll: true });
});
document.addEventListener("keydown", (event) => {
  const pane = event.target.closest(".pane");
  if (event.key === "Escape") go("#none");
  else if (pane && !event.altKey && !event.metaKey && move(pane, event.key)) event.preventDefault();
});
show(view.value);
select();
