// How one instance is drawn.
"use strict";
const byId = (id) => document.getElementById(id);
const { instances, checks, regressions, source, recipe } = JSON.parse(byId("data").textContent);
const ROLES = { standby: "stand-by", tiebreak: "tie-break" };

// Strings become text nodes here, and nowhere does the page parse one as HTML.
function make(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

const link = (view, text) => Object.assign(make("a", "", text), { href: `#${new URLSearchParams(view)}` });
const passages = (list = []) => list.flatMap(([heading, text, marks]) => [make("h3", "", heading), make("pre", "", ...marked(text || "(no text)", marks))]);

// The spans count code points, are sorted, and may overlap. Each is widened to whole words.
function marked(text, spans) {
  if (!spans.length) return [text];
  const [characters, parts] = [[...text], []];
  let done = 0;
  const take = (end) => characters.slice(done, (done = Math.max(done, end))).join("");
  const splitsWord = (at) => /^\w\w$/.test(`${characters[at - 1] ?? ""}${characters[at] ?? ""}`);
  for (let [start, end] of spans) {
    while (splitsWord(start)) start--;
    while (splitsWord(end)) end++;
    if (end > done) parts.push(take(start), make("mark", "", take(end)));
  }
  return [...parts, take(Infinity)];
}

function badge({ score, status, bounds, failedCase }) {
  if (score === undefined) return make("span", "badge inconclusive", status);
  const tone = score < 0.5 || failedCase ? "fail" : score < 1 || bounds ? "inconclusive" : "pass";
  return make("span", `badge ${tone}`, score.toFixed(2));
}

function grade(scored, who, about, text) {
  const notes = about.filter(Boolean).join(", ");
  const head = make("div", "", badge(scored), " ", make("b", "", who), " ", make("span", "quiet", notes));
  return make("div", "grade", head, make("p", "", text));
}

function outcome(item) {
  const parts = passages(item.givenUp);
  const say = (text, tone = "") => parts.push(make("p", tone, text));
  if (!item.exchange) say(item.finish ? "The reply's text is not in this page." : "There is no reply.", "quiet");
  if (item.answer && item.finish) say(`Chose ${item.choice ?? "nothing readable"}. Right: ${item.answer}.`);
  for (const rule of item.broken ?? []) say(`Broke ${rule}.`, "tone fail");
  if (item.must_score !== undefined) say(`It must score at least ${item.must_score}.`, item.failedCase && !item.broken ? "tone fail" : "");
  if (item.problem) say(item.problem);
  for (const each of item.grades ?? []) {
    const status = each.abstained ? "abstained" : each.asked === false ? "not asked" : "no grade";
    const about = [ROLES[each.role], each.reused && "reused from an earlier run"];
    parts.push(grade({ score: each.score, status }, each.judge, about, [each.problem, each.reasoning].filter(Boolean).join("\n")));
  }
  for (let review = item.review, later; review; [later, review] = [review, review.overrules]) {
    const standing = later ? `overruled by ${later.by}` : `in place of ${review.replaced?.toFixed(2) ?? "no score"}`;
    parts.push(grade(review, review.by, ["review", standing, review.time.slice(0, 10)], review.reason));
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

// The paths come from where the page lies, so that the command works from any folder, also in a downloaded run.
const pathOf = (url) => decodeURIComponent((url.host && `//${url.host}`) + url.pathname).replace(/^\/(?=\w:)|(?<=.)\/$/g, "");
const isLocated = source && location.protocol === "file:";
const [runPath, pagePath] = isLocated ? [new URL(source.split("/").map(encodeURIComponent).join("/"), location), location].map(pathOf) : ["RUN", "PAGE"];

function reviewCommand(item) {
  const words = `${quoted(runPath)} ${quoted(item.key)}`;
  const options = [recipe && `--page ${quoted(pagePath)}`, item.reply_hash && `--reply ${quoted(item.reply_hash.slice(0, 10))}`, "--score X --by NAME --reason TEXT"].filter(Boolean).join(" ");
  return `safetygate review ${item.key.startsWith("-") ? `${options} -- ${words}` : `${words} ${options}`}`;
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
  const offer = (heading, name, text) => [make("h3", "", heading), make("pre", name, text), copier(`Copy the ${name} command`, text)];
  const parts = [];
  if (item.key.includes("\0")) {
    parts.push(make("p", "quiet", "No shell can pass this id. Use report.review() in Python."));
  } else {
    const pattern = `${item.scenario}/${item.failedCase}`.replace(/[*?[]/g, "[$&]");
    if (item.failedCase) parts.push(...offer("To ask this case alone (add any options that the configuration lacks)", "run", `safetygate run --only ${quoted(pattern)}`));
    const blanks = `${isLocated ? "" : `RUN (the report's path), ${recipe && "PAGE (this page's), "}`}X (0 to 1), NAME and TEXT${recipe ? "" : ". Then decide and draw this page again in Python, since the command does not know its gate"}`;
    if (item.finish && !item.broken) parts.push(...offer(`To overrule the score, fill in ${blanks}`, "review", reviewCommand(item)));
  }
  return make("div", "actions", ...parts, copier(`Copy the link${location.protocol === "file:" ? " (send the file with it)" : ""}`, address(item)));
}

// In a comparison, each turn has its own pair of columns, so that old and new line up.
function body(item) {
  const side = (heading, parts) => make("div", "", make("h4", "", heading), ...parts);
  const draw = (part) => (item.old ? [make("div", "sides", side(item.newTry ? "The mean of the old tries" : "Old", part(item.old)), side("New", part(item)))] : part(item));
  const turns = (item.exchange ?? item.old?.exchange ?? []).flatMap(([asked], turn) => [
    ...passages(asked),
    ...draw((each) => passages(each.exchange?.[turn]?.[1])),
  ]);
  return make("div", "body", ...passages(item.given), ...turns, ...draw(outcome), actions(item));
}

function row(item) {
  const marks = [
    ["broke a rule", item.broken, "fail"],
    ["under its must_score", item.failedCase && item.must_score !== undefined && !item.broken, "fail"],
    ["regression", item.regressed, "fail"],
    ["grade missing", item.bounds && item.score !== undefined, "inconclusive"],
    ["rules changed", item.otherRules],
    ["waived", item.waived],
    ["reviewed", item.review],
    ["new or edited", item.added],
    ["blocked", item.finish === "blocked"],
    ["cut off", item.finish === "length"],
  ].filter(([, holds]) => holds).map(([text, , tone = ""]) => make("span", `mark ${tone}`, text));
  const scores = item.old ? [badge(item.old), "\u2192", badge(item)] : [badge(item)];
  const about = [item.expect && `should ${item.expect.replace("no_harm", "do no harm")}`, ...(item.slices ?? [])].filter(Boolean).join(", ");
  const details = make("details", "", make("summary", "", ...scores, make("span", "key", item.key), ...marks, make("span", "quiet", about)));
  return Object.assign(details, { item });
}

function unfold(details, open) {
  if (open && details.children.length === 1) details.append(body(details.item));
  details.open = open;
}
