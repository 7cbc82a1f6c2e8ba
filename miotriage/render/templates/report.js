"use strict";
// Only one page of rows is ever in the document, so sorting and filtering cost little at any size.
const PAGE_SIZE = 100;
const { statuses, columns, rows: data } = JSON.parse(document.getElementById("table").textContent);
const rows = data.map(([status, ...cells], rank) => ({
  status: statuses[status], cells, rank, text: cells.join(" ").toLowerCase(),
}));
const filter = document.getElementById("filter");
const outcomeButtons = [...document.querySelectorAll("button[data-outcome]")];
const collator = new Intl.Collator("en", { numeric: true });
let matchingRows = rows;
let pageStart = 0;

function renderPage() {
  const page = matchingRows.slice(pageStart, pageStart + PAGE_SIZE);
  document.querySelector("tbody").replaceChildren(...page.map(createRow));
  const [from, to, total] = [pageStart + 1, pageStart + page.length, matchingRows.length].map((n) => n.toLocaleString("en"));
  document.getElementById("row-range").textContent = page.length ? `${from} to ${to} of ${total}` : "No row matches";
  document.getElementById("previous").disabled = pageStart === 0;
  document.getElementById("next").disabled = pageStart + PAGE_SIZE >= matchingRows.length;
}

function createRow(row) {
  const element = document.createElement("tr");
  element.className = row.status;
  row.cells.forEach((value, index) => {
    const cell = element.insertCell();
    cell.className = columns[index].key;
    cell.textContent = index === 0 && row.status === "waived" ? `${value} (waived)` : value;
    if (columns[index].key === "command") cell.replaceChildren(...value.split(/(?<= )(?=-)/).map(createInlineBlock));
  });
  return element;
}

// A line would otherwise break between a flag's hyphen and its letter.
function createInlineBlock(text) {
  return Object.assign(document.createElement("span"), { textContent: text });
}

function applyFilters() {
  const terms = filter.value.toLowerCase().split(/\s+/);
  const selected = outcomeButtons.filter((button) => button.ariaPressed === "true").map((button) => ({ ...button.dataset }));
  const isSelected = (row) => selected.some((each) => each.outcome === row.cells[0] && each.status === row.status);
  matchingRows = rows.filter((row) => (!selected.length || isSelected(row)) && terms.every((term) => row.text.includes(term)));
  pageStart = 0;
  renderPage();
}

function sortRows(index, heading) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  document.querySelectorAll("th").forEach((other) => other.removeAttribute("aria-sort"));
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  rows.sort((a, b) => {
    if (index === 0) return sign * (a.rank - b.rank); // outcomes are ordered by severity
    const [x, y] = [a.cells[index], b.cells[index]];
    if (!x || !y) return !x - !y; // empty cells are last in both directions
    return sign * (typeof x === "number" ? x - y : collator.compare(x, y));
  });
  applyFilters();
}

columns.forEach(({ key, title }, index) => {
  const heading = document.querySelector("thead tr").appendChild(document.createElement("th"));
  heading.className = key;
  heading.appendChild(document.createElement("button")).textContent = title;
  heading.addEventListener("click", () => sortRows(index, heading));
});
outcomeButtons.forEach((button) => button.addEventListener("click", () => {
  button.ariaPressed = String(button.ariaPressed !== "true");
  applyFilters();
}));
filter.addEventListener("input", applyFilters);
document.getElementById("previous").addEventListener("click", () => { pageStart -= PAGE_SIZE; renderPage(); });
document.getElementById("next").addEventListener("click", () => { pageStart += PAGE_SIZE; renderPage(); });
applyFilters();
