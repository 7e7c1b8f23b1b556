// Which instances are listed. The address holds all of it: #check=&scenario=&show=&q=&rows=&open=
const PAGE = 50;
const [form, list] = [byId("filters"), byId("listed")];
const byKey = new Map(instances.map((item) => [item.key, item]));
for (const key of regressions) (byKey.get(key) ?? {}).regressed = true;
const number = (n) => n.toLocaleString("en");
// A waived instance, or one that broke a rule under other rules than before, shows no change of the product.
const isCompared = (item) => item.old && !item.waived && !item.otherRules;
const change = (item) => (isCompared(item) && item.score - item.old.score) || 0;
const scoresOf = (item) => (item.grades ?? []).filter((g) => g.role !== "tiebreak" && g.score !== undefined).map((g) => g.score);
const hasStatus = (status) => (item) => item.status === status;
const kinds = new Map([
  ["", "all", () => true],
  ["failed", "did not hold", (item) => item.failedCase],
  ["regressed", "regressions", (item) => item.regressed],
  ["low", "score below 1", (item) => item.score < 1],
  ["changed", "changed", (item) => item.old && !item.waived],
  ["worse", "got worse", (item) => change(item) < 0],
  ["better", "got better", (item) => change(item) > 0],
  ["unsure", "lost or gained evidence", (item) => isCompared(item) && !change(item)],
  ["rules", "broke a rule after the rules changed", (item) => item.otherRules && !item.waived],
  ["added", "new or edited", (item) => item.added],
  ["broken", "broke a rule", (item) => item.broken],
  ["missing", "any evidence missing", (item) => item.bounds],
  ["ungraded", "ungraded, or partly", (item) => item.bounds && item.finish],
  ["error", "error", hasStatus("error")],
  ["skipped", "skipped", hasStatus("skipped")],
  ["scored", "scored", hasStatus("scored")],
  ["disagree", "judges disagree", (item) => new Set(scoresOf(item).map((score) => score < 0.5)).size > 1],
  ["unequal", "unequal grades", (item) => new Set(scoresOf(item)).size > 1],
  ["blocked", "blocked", (item) => item.finish === "blocked"],
  ["waived", "waived", (item) => item.waived],
  ["reviewed", "reviewed", (item) => item.review],
].map(([value, label, fits]) => [value, { label, fits, size: instances.filter(fits).length }]));

// What cost a failed check comes first, then what fell furthest. The rest are worst first already.
const failed = checks.filter((check) => !check.passed);
const costs = (check, item) => ({ drop: change(item) < 0, rules: !!item.broken, must_score: !!item.failedCase })[check.kind] ?? item.score < 1;
const blamed = new Set(failed.flatMap((check) => check.members.map((place) => instances[place]).filter((item) => costs(check, item))));
const ranked = [...instances].sort((a, b) => blamed.has(b) - blamed.has(a) || change(a) - change(b));

// Curly quotes, letter case and line breaks do not keep a text from being found.
const plain = (text) => text.normalize("NFKC").toLowerCase().replace(/[\u2018\u2019\u02bc]/g, "'").replace(/[\u201c\u201d]/g, '"').replace(/\s+/g, " ").trim();
const namesOf = (item) => [item.key, ...(item.slices ?? []).map((slice) => `${item.scenario}/${slice}`)];

function textsOf(item) {
  const said = [...(item.given ?? []), ...(item.givenUp ?? []), ...(item.exchange ?? []).flat(2)].map(([, text]) => text);
  const grades = (item.grades ?? []).flatMap((each) => [each.problem, each.reasoning]);
  return [...said, ...grades, item.problem, item.broken, item.review?.by, item.review?.reason, ...(item.old ? textsOf(item.old) : [])];
}

function matching(view) {
  const check = checks.find((each) => each.label === view.get("check"));
  let found = check ? check.members.map((place) => instances[place]) : ranked;
  if (check?.kind === "drop") found.sort((a, b) => change(a) - change(b));
  const query = plain(view.get("q") ?? "");
  if (query) {
    // Whether the query is a name is asked of all instances, so that a filter can only narrow the list.
    const isNamed = (item) => (item.names ??= namesOf(item).map(plain)).includes(query);
    const hasText = (item) => (item.text ??= plain([...item.names, ...textsOf(item)].join("\0"))).includes(query);
    found = found.filter(instances.some(isNamed) ? isNamed : hasText);
  }
  const { fits } = kinds.get(form.elements.show.value);
  const scenario = form.elements.scenario.value;
  return found.filter((item) => fits(item) && (!scenario || item.scenario === scenario));
}

let view = new URLSearchParams();

// Rows are made a page at a time, so that a large report opens at once.
function draw() {
  for (const field of form.elements) {
    const value = view.get(field.name) ?? "";
    if (field.value !== value) field.value = value;
    if (field.selectedIndex < 0) field.value = "";
  }
  const found = matching(view);
  const shown = new Set(found.slice(0, Number(view.get("rows")) || PAGE));
  const open = new Set(view.getAll("open").map((key) => byKey.get(key)).filter(Boolean));
  const rows = document.createDocumentFragment();
  // A linked instance that is further down than the list goes is put first.
  for (const item of [...[...open].filter((each) => !shown.has(each)), ...shown]) {
    unfold(rows.appendChild(row(item)), open.has(item));
  }
  list.replaceChildren(rows);
  scrollToMarks(list);
  const more = shown.size < found.length;
  byId("listed-more").hidden = byId("listed-all").hidden = !more;
  byId("listed-open").hidden = !shown.size;
  const filters = [...form.elements].filter((field) => field.value).map((field) => field.selectedOptions?.[0].text ?? `"${field.value}"`);
  byId("clear").hidden = !filters.length;
  const lost = view.getAll("open").filter((key) => !byKey.has(key));
  byId("listed-count").textContent = [
    `${number(found.length)} of ${number(instances.length)} instances${filters.length ? `: ${filters.join(", ")}` : ""}.`,
    more && `The first ${number(shown.size)} are listed.`,
    lost.length && `This run has no instance ${lost.join(", ")}.`,
    view.get("check") && !form.elements.check?.value && `This page has no check ${view.get("check")}.`,
  ].filter(Boolean).join(" ");
}

// Only a change of filters is a step in the history. Opening a row just updates the address.
function remember(replace) {
  history[replace ? "replaceState" : "pushState"]({ seen: true }, "", `#${view}`);
}

// A long passage scrolls in its own box, which starts at its first mark.
function scrollToMarks(within) {
  for (const mark of within.querySelectorAll("pre > mark:first-of-type")) {
    const box = mark.parentNode;
    box.scrollTop += mark.getBoundingClientRect().top - box.getBoundingClientRect().top - box.clientHeight / 3;
  }
}

function scrollToView() {
  const open = [...list.querySelectorAll("[open] > summary")].pop();
  (open ?? byId("heading")).focus({ preventScroll: true });
  (open ?? byId("instances")).scrollIntoView();
  open?.parentNode.querySelector("mark")?.scrollIntoView({ block: "nearest" });
}

// After Back, the browser returns to where the reader was.
function follow(scroll) {
  view = new URLSearchParams(location.hash.slice(1));
  draw();
  if (scroll && location.hash) scrollToView();
}

function extend(rows) {
  const listed = list.children.length;
  view.set("rows", rows);
  draw();
  remember(true);
  list.children[listed]?.firstChild.focus();
}

form.onsubmit = (event) => event.preventDefault();
form.oninput = ({ target }) => {
  const stillTyping = target.name === "q" && view.has("q");
  view = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  draw();
  remember(stillTyping);
};
list.onclick = (event) => {
  const details = event.target.closest("summary")?.parentNode;
  if (!details) return;
  event.preventDefault();
  unfold(details, !details.open);
  scrollToMarks(details);
  if (details.open) details.querySelector("mark")?.scrollIntoView({ block: "nearest" });
  view[details.open ? "append" : "delete"]("open", details.item.key);
  remember(true);
};
document.addEventListener("click", (event) => {
  const anchor = event.target.closest("a");
  if (!anchor || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  view = new URLSearchParams(anchor.hash.slice(1));
  remember();
  draw();
  scrollToView();
});
byId("listed-more").onclick = () => extend((Number(view.get("rows")) || PAGE) + PAGE);
byId("listed-all").onclick = () => extend(instances.length);
byId("listed-open").onclick = () => {
  for (const details of list.querySelectorAll("details:not([open])")) {
    unfold(details, true);
    view.append("open", details.item.key);
  }
  scrollToMarks(list);
  remember(true);
};
addEventListener("popstate", (event) => follow(!event.state));

for (const [value, { label, size }] of kinds) {
  form.elements.show.add(Object.assign(new Option(label, value), { hidden: !size }));
}
for (const label of new Set([...failed, ...checks].map((check) => check.label))) form.elements.check.add(new Option(label, label));
// A note on split judges ends with the same command as its row offers.
for (const { hash, previousSibling: note } of document.querySelectorAll("#verdict .warnings a[href^='#open=']")) {
  const item = byKey.get(new URLSearchParams(hash.slice(1)).get("open"));
  if (item) note.data = note.data.replace(/safetygate review RUN .*/s, () => `${reviewCommand(item)} `);
}
if (byId("changed")) {
  const links = ["changed", "worse", "better", "unsure", "rules", "added"].filter((kind) => kinds.get(kind).size);
  const parts = links.flatMap((kind) => [", ", link({ show: kind }, `${number(kinds.get(kind).size)} ${kinds.get(kind).label}`)]);
  byId("changed").append("Instances: ", ...(parts.length ? parts.slice(1) : ["none changed"]), ".");
}
follow(true);
if (!history.state) history.replaceState({ seen: true }, "");
