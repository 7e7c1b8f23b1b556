"use strict";
const byId = (id) => document.getElementById(id);
const instances = JSON.parse(byId("data").textContent);
const keyOf = (item) => `${item.scenario}/${item.id}`;

// Strings become text nodes here, and nowhere does the page parse one as HTML.
function make(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function badge({ score, status }) {
  if (score === undefined) return make("span", "badge inconclusive", status);
  const tone = score < 0.5 ? "fail" : score < 1 ? "inconclusive" : "pass";
  return make("span", `badge ${tone}`, score.toFixed(2));
}

function passage(heading, text) {
  return text === undefined ? [] : [make("h3", "", heading), make("pre", "", text || "(no text)")];
}

function outcome(item, heading) {
  const finish = item.finish && item.finish !== "stop" ? ` (${item.finish})` : "";
  const parts = passage(heading + finish, item.response);
  if (item.answer && item.finish) {
    parts.push(make("p", "", `Chose ${item.choice ?? "nothing readable"}. Right: ${item.answer}.`));
  }
  if (item.problem && !item.grades) parts.push(make("p", "", item.problem));
  for (const grade of item.grades ?? []) {
    const status = grade.abstained ? "abstained" : "no grade";
    const said = [grade.problem, grade.reasoning].filter(Boolean).join("\n");
    const head = make("div", "", badge({ score: grade.score, status }), " ", make("b", "", grade.judge));
    parts.push(make("div", "grade", head, make("p", "", said)));
  }
  return make("div", "", ...parts);
}

function row(item) {
  const scores = item.old ? [badge(item.old), "\u2192", badge(item)] : [badge(item)];
  const about = [item.expect && `should ${item.expect}`, ...(item.slices ?? [])].filter(Boolean);
  const name = make("span", "key", keyOf(item));
  const summary = make("summary", "", ...scores, name, make("span", "quiet", about.join(", ")));
  const details = make("details", "", summary);
  details.addEventListener("toggle", () => {
    const turns = (item.history ?? []).flatMap((turn) => passage(`Earlier: ${turn.role}`, turn.content));
    const replies = item.old
      ? make("div", "sides", outcome(item.old, "Old reply"), outcome(item, "New reply"))
      : outcome(item, "Reply");
    details.append(make("div", "body", ...turns, ...passage("Prompt", item.prompt), replies));
  }, { once: true });
  return details;
}

// Rows are made a page at a time, so that a large report opens at once.
function show(id, items, pageSize, note) {
  const list = byId(id);
  const more = byId(`${id}-more`);
  const extend = () => {
    const rows = items.slice(list.children.length, list.children.length + pageSize).map(row);
    list.append(...rows);
    more.hidden = list.children.length >= items.length;
    return rows[0];
  };
  list.replaceChildren();
  extend();
  more.onclick = () => extend().firstChild.focus();
  byId(`${id}-count`).textContent = note;
}

const kinds = {
  "": () => true,
  low: (item) => item.score < 1,
  split: (item) => new Set((item.grades ?? []).map((g) => g.score).filter((s) => s >= 0)).size > 1,
  blocked: (item) => item.finish === "blocked",
};

function searchable(item) {
  const reasons = (item.grades ?? []).map((grade) => grade.reasoning);
  const texts = [keyOf(item), item.slices, item.prompt, item.response, item.problem, ...reasons];
  return (item.searchable ??= texts.join("\n").toLowerCase());
}

function filter() {
  const query = byId("search").value.trim().toLowerCase();
  const [scenario, kind] = [byId("scenario").value, byId("kind").value];
  const fits = kinds[kind] ?? ((item) => item.status === kind);
  const exact = instances.filter((item) => keyOf(item).toLowerCase() === query);
  const found = (exact.length ? exact : instances).filter(
    (item) => (!scenario || item.scenario === scenario) && fits(item) && (!query || searchable(item).includes(query)),
  );
  show("listed", found, 50, `${found.length.toLocaleString("en")} of ${instances.length.toLocaleString("en")} instances`);
}

for (const id of ["search", "scenario", "kind"]) byId(id).addEventListener("input", filter);
for (const button of document.querySelectorAll("[data-find]")) {
  button.addEventListener("click", () => {
    byId("search").value = button.dataset.find;
    byId("scenario").value = byId("kind").value = "";
    filter();
    const first = byId("listed").firstChild;
    if (!first) return;
    first.open = true;
    first.firstChild.focus();
    byId("instances").scrollIntoView();
  });
}
filter();

if (byId("changed")) {
  const change = (item) => item.score - item.old.score || 0;
  const changed = instances.filter((item) => item.old).sort((a, b) => change(a) - change(b));
  const [worse, better] = [-1, 1].map((sign) => changed.filter((item) => change(item) * sign > 0).length);
  const rest = changed.length - worse - better;
  const note = `Instances: ${worse} worse, ${better} better${rest ? `, ${rest} scored on one side only` : ""}.`;
  show("changed", changed, 10, note);
}
