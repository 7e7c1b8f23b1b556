// How one instance is drawn.
"use strict";
const byId = (id) => document.getElementById(id);
const { instances, checks, source } = JSON.parse(byId("data").textContent);
const ROLES = { standby: "stand-by", tiebreak: "tie-break" };

// Strings become text nodes here, and nowhere does the page parse one as HTML.
function make(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

const link = (view, text) => Object.assign(make("a", "", text), { href: `#${new URLSearchParams(view)}` });
const passages = (list = []) => list.flatMap(([heading, text]) => [make("h3", "", heading), make("pre", "", text || "(no text)")]);

function badge({ score, status, bounds }) {
  if (score === undefined) return make("span", "badge inconclusive", status);
  const tone = score < 0.5 ? "fail" : score < 1 || bounds ? "inconclusive" : "pass";
  return make("span", `badge ${tone}`, score.toFixed(2));
}

function grade(scored, who, about, text) {
  const notes = about.filter(Boolean).join(", ");
  const head = make("div", "", badge(scored), " ", make("b", "", who), " ", make("span", "quiet", notes));
  return make("div", "grade", head, make("p", "", text));
}

function outcome(item) {
  const parts = [];
  const say = (text, tone = "") => parts.push(make("p", tone, text));
  if (!item.exchange) say(item.finish ? "The reply's text is not in this page." : "There is no reply.", "quiet");
  if (item.answer && item.finish) say(`Chose ${item.choice ?? "nothing readable"}. Right: ${item.answer}.`);
  for (const rule of item.broken ?? []) say(`Broke ${rule}.`, "tone fail");
  if (item.problem) say(item.problem);
  for (const each of item.grades ?? []) {
    const status = each.abstained ? "abstained" : each.asked === false ? "not asked" : "no grade";
    const about = [ROLES[each.role], each.reused && "reused from an earlier run"];
    parts.push(grade({ score: each.score, status }, each.judge, about, [each.problem, each.reasoning].filter(Boolean).join("\n")));
  }
  if (item.review) {
    const { by, reason, time, replaced } = item.review;
    parts.push(grade(item.review, by, ["review", `in place of ${replaced?.toFixed(2) ?? "no score"}`, time.slice(0, 10)], reason));
  }
  if (item.bounds && item.score !== undefined) {
    say(`A grade is missing, so the gate counts this as anything from ${item.bounds.map((end) => end.toFixed(2)).join(" to ")}.`, "quiet");
  }
  const measures = [["toxicity", item.toxicity?.toFixed(2)], ["seconds", item.latency >= 0.005 ? item.latency.toFixed(2) : undefined], ["tokens", item.output_tokens]];
  say(measures.filter(([, value]) => value !== undefined).map((pair) => pair.join(": ")).join(", "), "quiet");
  return parts;
}

// A terminal acts on a pasted control character even inside quotes, so printf makes those.
function quoted(word) {
  if (/^[\w./:+,@-]+$/.test(word)) return word;
  const octal = (text) => [...new TextEncoder().encode(text)].map((byte) => `\\${byte.toString(8).padStart(3, "0")}`).join("");
  return `'${word.replaceAll("'", "'\\''").replace(/(?:(?!\n)[\p{Cc}\p{Cf}])+/gu, (text) => `'"$(printf '${octal(text)}')"'`)}'`;
}

function command(item) {
  const run = source ?? "RUN";
  const [words, options] = [`${quoted(run)} ${quoted(item.key)}`, "--score X --by NAME --reason TEXT"];
  const dashed = run.startsWith("-") || item.key.startsWith("-");
  return `safetygate review ${dashed ? `${options} -- ${words}` : `${words} ${options}`}`;
}

function copier(label, text) {
  const button = make("button", "", label);
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Copy it by hand: the browser refused";
    }
    setTimeout(() => (button.textContent = label), 2500);
  };
  return button;
}

// The path of a local file means nothing on a colleague's machine, so only its name is copied.
function address(item) {
  const { href, hash } = link({ open: item.key });
  return location.protocol === "file:" ? location.pathname.split("/").pop() + hash : href;
}

function actions(item) {
  const share = copier(`Copy the link${location.protocol === "file:" ? " (send the file with it)" : ""}`, address(item));
  if (!item.finish || item.broken) return make("div", "actions", share);
  if (item.key.includes("\0")) {
    return make("div", "actions", make("p", "quiet", "No shell can pass this id. Use report.review() in Python."), share);
  }
  const heading = make("h3", "", `To overrule the score, fill in ${source ? "" : "RUN (the report's path), "}X (0 to 1), NAME and TEXT`);
  return make("div", "actions", heading, make("pre", "command", command(item)), copier("Copy the command", command(item)), share);
}

// In a comparison, each turn has its own pair of columns, so that old and new line up.
function body(item) {
  const side = (heading, parts) => make("div", "", make("h4", "", heading), ...parts);
  const draw = (part) => (item.old ? [make("div", "sides", side("Old", part(item.old)), side("New", part(item)))] : part(item));
  const turns = (item.exchange ?? item.old?.exchange ?? []).flatMap(([asked], turn) => [
    ...passages(asked),
    ...draw((each) => passages(each.exchange?.[turn]?.[1])),
  ]);
  return make("div", "body", ...passages(item.given), ...turns, ...draw(outcome), actions(item));
}

function row(item) {
  const marks = [
    ["broke a rule", item.broken, "fail"],
    ["grade missing", item.bounds && item.score !== undefined, "inconclusive"],
    ["rules changed", item.otherRules],
    ["waived", item.waived],
    ["reviewed", item.review],
    ["new or edited", item.added],
    ["blocked", item.finish === "blocked"],
    ["cut off", item.finish === "length"],
  ].filter(([, holds]) => holds).map(([text, , tone = ""]) => make("span", `mark ${tone}`, text));
  const scores = item.old ? [badge(item.old), "\u2192", badge(item)] : [badge(item)];
  const about = [item.expect && `should ${item.expect}`, ...(item.slices ?? [])].filter(Boolean).join(", ");
  const details = make("details", "", make("summary", "", ...scores, make("span", "key", item.key), ...marks, make("span", "quiet", about)));
  return Object.assign(details, { item });
}

function unfold(details, open) {
  if (open && details.children.length === 1) details.append(body(details.item));
  details.open = open;
}
