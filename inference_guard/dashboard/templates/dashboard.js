// The page's three parts: the prompt, its rewrite, and the conversation.
import { bandOf, bars, changed, element, explanation, headline, marked, notes, shown } from "/drawing.js";
import { Job, ask, say } from "/requests.js";

const byId = (id) => document.getElementById(id);
const [input, edited, original, result, conversation] = ["text", "edited", "original", "result", "conversation"].map(byId);

// Session storage belongs to one tab. A browser may refuse it, and then a reload starts afresh.
function restored() {
  try {
    return JSON.parse(sessionStorage.getItem("guard")) ?? {};
  } catch {
    return {};
  }
}

// `rewrite` is null, or has `how`, `reason`, the prompt as `original`, the guard's text as `offered`, and that text
// after edits as `text`. `undo` lists what buttons took off the page, the latest last.
const state = { text: "", rewrite: null, turns: [], undo: [], ...restored() };
// Each turn's scan, or the reason why it has none. A turn is scored once, however long the conversation grows.
const scans = new Map();

function save() {
  try {
    sessionStorage.setItem("guard", JSON.stringify(state));
    byId("unsaved").hidden = true;
  } catch {
    byId("unsaved").hidden = false;
  }
  const last = state.undo.at(-1);
  Object.assign(byId("undo"), { hidden: !last, textContent: `Bring back ${last?.what}` });
}

let model;

async function scored(route, body) {
  model ??= await ask("/api/model");
  byId("model").textContent = `${model.encoder}, trained on ${model.trained_on}. A low risk is no proof of safety.`;
  return ask(route, body);
}

function draw(section, ...children) {
  const scan = section.querySelector(".scan");
  scan.replaceChildren(...children);
  scan.ariaBusy = "false";
}

function markOutdated(section) {
  section.querySelector(".scan").ariaBusy = "true";
}

const scanning = new Job(
  "Scoring…",
  () => scored("/api/scan", { text: state.text }),
  (scan) => {
    const details = [...bars(scan, model.bands), marked(state.text, scan.spans), ...notes(scan)];
    draw(original, headline(scan), explanation(state.text, scan, model.bands), ...details);
    original.hidden = byId("add").disabled = false;
    byId("rewrite").disabled = scan.band === "LOW";
  },
  () => (original.hidden = true),
);

const rewriting = new Job(
  "Rewriting…",
  () => scored("/api/rewrite", { text: state.text }),
  ({ how, reason, text }) => {
    keepEdits();
    state.rewrite = { how, reason, original: state.text, offered: text, text };
    byId("rewrite").disabled = false;
    rewriteChanged(0);
  },
  () => (byId("rewrite").disabled = false),
);

const comparing = new Job(
  "Scoring the rewrite…",
  () => scored("/api/compare", { original: state.rewrite.original, text: state.rewrite.text }),
  ({ scan, changes }) => {
    const details = [...bars(scan, model.bands), changed(changes), ...notes(scan)];
    draw(result, headline(scan), explanation(state.rewrite.text, scan, model.bands), ...details);
    byId("add-edited").disabled = !state.rewrite.text.trim();
  },
  () => draw(result),
);

async function scoredTurns() {
  const turns = [...state.turns];
  for (const text of turns.filter((own) => !scans.has(own))) {
    const refused = (error) => (error.isRefusal ? error.message : Promise.reject(error));
    scans.set(text, await scored("/api/scan", { text }).catch(refused));
  }
  const judged = turns.filter((text) => typeof scans.get(text) !== "string");
  const body = { scans: judged.map((text) => scans.get(text)), texts: judged.map((text) => judged.indexOf(text)) };
  return judged.length ? ask("/api/total", body) : null;
}

const addingUp = new Job(
  "Scoring the conversation…",
  scoredTurns,
  (total) => {
    const judged = [...(total?.turns ?? [])];
    byId("turns").querySelectorAll("small").forEach((line, place) => {
      const scan = scans.get(state.turns[place]);
      if (typeof scan === "string") return Object.assign(line, { className: "warning", textContent: `Not counted. ${scan}` });
      const risk = judged.shift().risk_so_far;
      const band = bandOf(risk, model.bands);
      Object.assign(line, { className: band, textContent: `alone ${scan.band} ${shown(scan.risk)}; so far ${band} ${shown(risk)}` });
    });
    draw(conversation, ...(total ? [headline(total, "Risk so far: "), ...bars(total, model.bands), ...notes(total)] : []));
  },
  () => draw(conversation),
);

function textChanged() {
  if (input.value !== state.text) input.value = state.text;
  byId("rewrite").disabled = byId("add").disabled = true;
  markOutdated(original);
  rewriting.cancel();
  if (state.text.trim()) {
    scanning.start();
  } else {
    scanning.cancel();
    original.hidden = true;
  }
  if (!isEdited() && state.rewrite?.original !== state.text) state.rewrite = null;
  rewriteChanged();
}

const isEdited = () => state.rewrite !== null && state.rewrite.text !== state.rewrite.offered;

function keepEdits() {
  if (isEdited()) state.undo.push({ what: "the edited rewrite", rewrite: state.rewrite });
}

function rewriteChanged(delay) {
  save();
  result.hidden = state.rewrite === null;
  if (state.rewrite === null) {
    comparing.cancel();
    draw(result);
    return;
  }
  const { how, reason, offered, text } = state.rewrite;
  if (edited.value !== text) edited.value = text;
  const titles = { rewritten: "Without its asides", masked: "With placeholders", unchanged: "Unchanged" };
  byId("how").textContent = text === offered ? titles[how] : "As you edited it";
  byId("reason").textContent = text === offered ? `${reason} Read it before you send it; you can edit it here.` : "It is scored as you type.";
  byId("outdated").hidden = state.rewrite.original === state.text;
  byId("add-edited").disabled = true;
  markOutdated(result);
  comparing.start(delay);
}

function turnsChanged() {
  save();
  conversation.hidden = state.turns.length === 0;
  const items = state.turns.map((turn, place) => {
    const remove = element("button", { className: "quiet", onclick: () => removeTurns("the removed turn", place, 1) }, "Remove");
    return element("li", {}, element("p", {}, turn), element("small", {}), remove);
  });
  byId("turns").replaceChildren(...items);
  markOutdated(conversation);
  if (state.turns.length) addingUp.start(0);
  else addingUp.cancel();
}

function setText(text) {
  state.text = text;
  textChanged();
}

function addTurn(text) {
  if (text === state.text) keepEdits();
  else state.undo.push({ what: "the prompt", text: state.text });
  state.turns.push(text);
  state.rewrite = null;
  setText("");
  turnsChanged();
  input.focus();
}

function removeTurns(what, place, count) {
  state.undo.push({ what, place, turns: state.turns.splice(place, count) });
  turnsChanged();
}

// What comes back takes the place of no typed text: that is kept in turn.
function bringBack() {
  const { text, rewrite, place, turns } = state.undo.pop();
  if (turns) state.turns.splice(place, 0, ...turns);
  if (rewrite && isEdited()) state.undo.unshift({ what: "the edited rewrite", rewrite: state.rewrite });
  if (text && state.text.trim()) state.undo.unshift({ what: "the prompt", text: state.text });
  state.rewrite = rewrite ?? state.rewrite;
  setText(text || state.text);
  turnsChanged();
}

input.addEventListener("input", () => setText(input.value));
edited.addEventListener("input", () => {
  state.rewrite.text = edited.value;
  rewriteChanged();
});
byId("rewrite").addEventListener("click", () => {
  byId("rewrite").disabled = true;
  rewriting.start(0);
});
byId("add").addEventListener("click", () => addTurn(state.text));
byId("add-edited").addEventListener("click", () => addTurn(state.rewrite.text));
byId("clear").addEventListener("click", () => removeTurns("the conversation", 0, state.turns.length));
byId("undo").addEventListener("click", bringBack);
byId("copy").addEventListener("click", () =>
  navigator.clipboard.writeText(state.rewrite.text).then(
    () => say("Copied."),
    () => say("The browser did not allow copying. Select the text instead."),
  ),
);

// Text that was typed while this script loaded goes before what the tab kept.
if (input.value && state.text && input.value !== state.text) state.undo.push({ what: "the prompt", text: state.text });
setText(input.value || state.text);
turnsChanged();
