"use strict";

// Scrolls one pane, and leaves the page where it is.
function reveal(pane, element) {
  const top = element.getBoundingClientRect().top - pane.getBoundingClientRect().top;
  if (top < 0 || top > pane.clientHeight - element.offsetHeight) pane.scrollTop += top - pane.clientHeight / 3;
}

function clear(root, ...names) {
  for (const name of names) {
    for (const element of root.querySelectorAll(`.${name}`)) element.classList.remove(name);
  }
}

class Side {
  constructor(section) {
    this.section = section;
    this.count = Number(section.dataset.statements);
    this.rows = [...section.querySelectorAll(".row[data-at]")];
    for (const part of ["listing", "ranges", "profile", "band", "status"]) {
      this[part] = section.querySelector(`.${part}`);
    }
    this.hint = this.status.textContent;
    section.addEventListener("click", (event) => this.click(event));
    this.showPeak();
  }

  click(event) {
    const value = event.target.closest("[data-value]");
    const row = event.target.closest(".row[data-at]");
    if (value) {
      this.select(value.classList.contains("chosen") ? null : value.dataset.value, !row);
    } else if (row) {
      markLine(row, this);
    } else if (event.target.closest(".to-peak")) {
      this.showPeak();
    } else if (event.target.closest(".profile") && this.count) {
      const box = this.profile.getBoundingClientRect();
      const at = Math.floor(((event.clientX - box.left) / box.width) * this.count);
      const target = this.rows[Math.max(0, Math.min(at, this.count - 1))];
      reveal(this.listing, target);
      markLine(target, this);
    }
  }

  showPeak() {
    if (this.section.dataset.peak) reveal(this.listing, this.rows[this.section.dataset.peak]);
  }

  // A value is known by the number of the statement that defines it. null selects none.
  select(id, fromChart) {
    clear(this.section, "chosen", "in-scope", "in-range");
    this.band.hidden = id === null;
    this.status.textContent = this.hint;
    if (id === null) return;

    for (const element of this.section.querySelectorAll(`[data-value="${id}"]`)) element.classList.add("chosen");
    const value = this.ranges.querySelector(".chosen");
    const [first, last] = [Number(id), Number(value.dataset.last)];
    this.paint(first, last, "in-scope");
    let live = 0;
    for (const run of value.dataset.live.split(" ").filter(Boolean)) {
      const [start, end] = run.split("-").map(Number);
      this.paint(start, end, "in-range");
      live += end - start + 1;
    }

    const held = last - first + 1;
    this.band.style.left = `${(100 * first) / this.count}%`;
    this.band.style.width = `${(100 * held) / this.count}%`;
    const size = value.querySelector(".size").textContent;
    this.status.textContent = `${value.title}, ${size}. Live in ${live} of the ${held} statements that hold it.`;
    if (fromChart) reveal(this.listing, this.rows[first]);
    else reveal(this.ranges, value);
  }

  paint(first, last, name) {
    for (const row of this.rows.slice(first, last + 1)) row.classList.add(name);
  }
}

// Marks, on both sides, the statements that come from one line of the input.
function markLine(clicked, from) {
  clear(document, "same-line");
  const line = clicked.dataset.line;
  for (const side of sides) {
    const rows = side.rows.filter((row) => row === clicked || (line && row.dataset.line === line));
    for (const row of rows) row.classList.add("same-line");
    if (side !== from && rows.length) reveal(side.listing, rows[0]);
  }
}

const sides = [...document.querySelectorAll("section")].map((section) => new Side(section));

document.getElementById("view").addEventListener("change", (event) => {
  document.querySelector("main").dataset.view = event.target.value;
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") for (const side of sides) side.select(null);
});
