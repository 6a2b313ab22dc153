// The page is whole without this script, which adds the pop-ups, the arrow keys and the search.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const data = (id) => JSON.parse(document.getElementById(id).textContent);
const nodes = data("nodes");
const moveKeys = data("move-keys");
const tip = document.getElementById("tip");
const MARGIN = 8;

// The pop-up shows a node's pods on hover or focus. A click pins it, so that it can be copied.
let shown = null;
let pinned = null;
let byKeyboard = false;

function element(tag, text, children = []) {
  const made = document.createElement(tag);
  made.append(text, ...children);
  return made;
}

function mark(numbers, style) {
  for (const old of all(`.node.${style}`)) old.classList.remove(style);
  for (const number of numbers) {
    for (const box of all(`.node[data-node="${number}"]`)) box.classList.add(style);
  }
}

function show(box) {
  shown = box;
  const node = box && nodes[box.dataset.node];
  tip.hidden = !node;
  tip.classList.toggle("pinned", pinned !== null);
  mark(node ? [box.dataset.node] : [], "chosen");
  mark(node ? node.related : [], "related");
  if (!node) return;
  const list = (lines) => element("ul", "", lines.map((line) => element("li", line)));
  const [title, pods] = box.closest(".after") ? ["Pods after", node.after] : ["Pods now", node.now];
  tip.replaceChildren(element("h3", node.name), element("p", node.fate), list(node.reasons));
  if (pods.length) tip.append(element("h4", title), list(pods));
  place();
}

// The pop-up goes below its node, or else above it, or else beside it, and is always in the window.
function place() {
  if (!shown) return;
  tip.style.left = "0";
  const box = shown.getBoundingClientRect();
  const [width, height] = [tip.offsetWidth + MARGIN, tip.offsetHeight + MARGIN];
  const { clientWidth, clientHeight } = document.documentElement;
  let [left, top] = [box.left, box.bottom + MARGIN];
  if (top + height > clientHeight) top = box.top - height;
  if (top < MARGIN) left = box.left > clientWidth / 2 ? box.left - width : box.right + MARGIN;
  tip.style.left = `${Math.max(Math.min(left, clientWidth - width), MARGIN)}px`;
  tip.style.top = `${Math.max(Math.min(top, clientHeight - height), MARGIN)}px`;
}

addEventListener("scroll", place);
addEventListener("resize", place);
// When a key scrolls the page, other nodes pass under the resting pointer. They must not take over.
document.addEventListener("mouseover", ({ target }) => {
  if (!pinned && !byKeyboard) show(target.closest(".node"));
});
document.addEventListener("mousemove", ({ target, movementX, movementY }) => {
  if (!byKeyboard || !(movementX || movementY)) return;
  byKeyboard = false;
  if (!pinned) show(target.closest(".node"));
});
document.addEventListener("focusin", ({ target }) => {
  if (tip.contains(target) || target === pinned) return;
  if (target.dataset.node) makeTabStop(target);
  pinned = null;
  show(target.closest(".node"));
});
document.addEventListener("click", (event) => {
  if (tip.contains(event.target)) return;
  const link = event.target.closest("a[data-node]");
  const box = link ? document.querySelector(link.hash) : event.target.closest(".node");
  if (link) {
    event.preventDefault();
    if (box.closest("[hidden]")) search((query.value = ""));
    box.scrollIntoView({ block: "center" });
    box.focus();
  }
  pinned = box === pinned && !link ? null : box;
  show(pinned);
});

// Each drawing and each table is one stop for the Tab key, and the arrow keys move within it.
const GROUPS = ".nodes, #moves, #all-nodes";
const reachable = (group) => all("[data-node]", group).filter((e) => !e.closest("[hidden], .miss"));

function makeTabStop(item) {
  for (const old of all('[tabindex="0"]', item.closest(GROUPS))) old.tabIndex = -1;
  item.tabIndex = 0;
}

function resetTabStops() {
  for (const group of all(GROUPS)) {
    for (const old of all('[tabindex="0"]', group)) old.tabIndex = -1;
    for (const first of reachable(group).slice(0, 1)) first.tabIndex = 0;
  }
}

// Returns the nearest of `items` in the first line that differs from that of `from`.
function inNextLine(from, items) {
  const top = (item) => (item.closest("tr") ?? item).offsetTop;
  const distance = (item) => Math.abs(item.getBoundingClientRect().x - from.getBoundingClientRect().x);
  const first = items.find((item) => top(item) !== top(from));
  if (!first) return null;
  return items.filter((item) => top(item) === top(first)).sort((a, b) => distance(a) - distance(b))[0];
}

document.addEventListener("keydown", (event) => {
  byKeyboard = true;
  if (event.key === "Escape") show((pinned = null));
  const from = event.target;
  if (!from.dataset.node || event.altKey || event.ctrlKey || event.metaKey) return;
  const items = reachable(from.closest(GROUPS));
  const at = items.indexOf(from);
  const choose = {
    ArrowRight: () => items[at + 1],
    ArrowLeft: () => items[at - 1],
    ArrowDown: () => inNextLine(from, items.slice(at + 1)),
    ArrowUp: () => inNextLine(from, items.slice(0, at).reverse()),
    Home: () => items[0],
    End: () => items.at(-1),
  }[event.key];
  if (!choose) return;
  event.preventDefault();
  choose()?.focus();
});

// The search fades the nodes that don't match, and hides such rows, and pools without a match.
const [query, scope, result] = all("#search > *");

function search() {
  const text = query.value.trim().toLowerCase();
  const names = (keys) => (scope.value ? keys[scope.value] : Object.values(keys).flat());
  // Within one kind of name, a whole name means just that name: "web" then leaves out "web-api".
  const whole = (keys) => names(keys).some((name) => name.toLowerCase() === text);
  const part = (keys) => !text || names(keys).some((name) => name.toLowerCase().includes(text));
  const matches = scope.value && nodes.some((node) => whole(node.keysNow)) ? whole : part;

  for (const box of all(".node")) {
    const node = nodes[box.dataset.node];
    box.classList.toggle("miss", !matches(box.closest(".after") ? node.keysAfter : node.keysNow));
  }
  for (const pool of all(".pool")) pool.hidden = text && !pool.querySelector(".node:not(.miss)");
  // The findings are about the whole cluster, and would push the matching rows out of view.
  for (const part of all("#findings > *")) part.hidden = text !== "";
  const count = (id, noun, keysOf) => {
    const rows = all(`#${id} tbody tr`);
    const found = rows.filter((row, number) => !(row.hidden = !matches(keysOf(number)))).length;
    return `${found.toLocaleString("en")} of ${rows.length.toLocaleString("en")} ${noun}`;
  };
  const foundNodes = count("all-nodes", "nodes", (number) => nodes[number].keysNow);
  const foundMoves = count("moves", "moves", (number) => moveKeys[number]);
  result.value = text ? `${foundNodes} and ${foundMoves} match "${query.value.trim()}"` : "";
  resetTabStops();
}

query.addEventListener("input", search);
scope.addEventListener("change", search);
query.addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  document.querySelector(".pool:not([hidden]) .node:not(.miss)")?.focus();
});
resetTabStops();
