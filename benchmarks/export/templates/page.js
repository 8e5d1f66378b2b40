// The page that tries an exported model. It is also an example of using silobench.js.
import { fetched, load } from "./silobench.js";

const $ = (id) => document.getElementById(id);
let shared, mine, fields, examples = [];

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Return a handler that does `work` with the controls turned off, and shows its time or its error. */
const handler = (done, work) => async () => {
  const start = performance.now(), focused = document.activeElement;
  [$("controls").disabled, $("problem").textContent] = [true, ""];
  try {
    await work();
    $("status").textContent = `${done} in ${Math.round(performance.now() - start)} ms.`;
  } catch (error) {
    $("problem").textContent = error.message;
  }
  $("controls").disabled = !shared;
  focused.focus();
};

function input() {
  if (shared.description.inputs === "table") return Object.fromEntries([...fields].map(([name, field]) => [name, field.value]));
  const [field] = fields.values();
  if (!field.value) throw new Error("Give an input first.");
  return field.files ? field.files[0] : field.value;
}

const written = (value) => (typeof value === "number" ? String(Number(value.toPrecision(6))) : [value].flat().join(", ") || "no label");

async function predict() {
  const { prediction, probabilities = [] } = await mine.predict(input());
  $("prediction").textContent = `Prediction: ${written(prediction)}`;
  const row = (value, k) => [shared.description.classes[k], element("meter", { value }), `${(100 * value).toFixed(1)}%`];
  const rows = probabilities.map(row).map((cells) => element("tr", {}, ...cells.map((cell) => element("td", {}, cell))));
  $("probabilities").replaceChildren(...rows);
}

async function learnFrom(given) {
  mine = await shared.forUser(given);
  examples = given;
  const shown = (input) => (input instanceof File ? input.name : typeof input === "string" ? input : Object.values(input).join(", "));
  $("examples").replaceChildren(...examples.map(({ input, label }) => element("li", {}, `${shown(input)}: ${written(label)}`)));
  $("prediction").textContent = $("probabilities").textContent = "";
}

function label() {
  const chosen = [...$("label").selectedOptions].map((option) => option.value), { target } = shared.description;
  return target === "number" ? $("number").valueAsNumber : target === "multi-label" ? chosen : chosen[0];
}

/** Predict the made-up inputs of test-vectors.json, before and after learning from its examples. */
async function check() {
  const { history, inputs, before, after } = await (await fetched("test-vectors.json")).json();
  const given = (input) => (shared.description.inputs === "image" ? new Blob([Uint8Array.from(atob(input), (one) => one.charCodeAt())]) : input);
  const taught = await shared.forUser(history.map(({ input, label }) => ({ input: given(input), label })));
  let same = 0, most = 0;
  for (const [model, expected] of [[shared, before], [taught, after]]) {
    for (const [n, { prediction, probabilities }] of expected.entries()) {
      const made = await model.predict(given(inputs[n]));
      same += probabilities ? String(made.prediction) === String(prediction) : Math.abs(made.prediction - prediction) <= 0.01 * Math.abs(prediction);
      most = Math.max(most, ...(probabilities ?? []).map((value, k) => Math.abs(value - made.probabilities[k])));
    }
  }
  const closeness = before[0].probabilities ? `Probabilities differ by at most ${most.toFixed(3)}.` : "A number may differ by 1%.";
  $("agreement").textContent = `${same} of ${2 * inputs.length} test predictions are the same. ${closeness}`;
  if (same < 2 * inputs.length) $("agreement").append(" In 8 bits, a prediction near a tie may change.");
}

$("predict").onclick = handler("Predicted", predict);
$("learn").onclick = handler("Learnt", () => learnFrom([...examples, { input: input(), label: label() }]).then(predict));
$("forget").onclick = handler("Forgot your examples", () => learnFrom([]));
$("check").onclick = handler("Compared", check);
handler("Loaded", async () => {
  mine = shared = await load();
  const { method, inputs, target, classes, columns, personal } = shared.description;
  const texts = inputs === "table" ? [columns.text, columns.context].filter(Boolean) : inputs === "text" ? ["Text"] : [];
  fields = new Map([
    ...(inputs === "image" ? [["Image", element("input", { type: "file", accept: "image/*" })]] : []),
    ...(columns?.names ?? []).map((name) => [name, element("input", { spellcheck: false })]),
    ...texts.map((name) => [name, element("textarea", { rows: 3, spellcheck: false })]),
  ]);
  $("fields").append(...[...fields].map(([name, field]) => element("label", {}, name, field)));
  $("label").append(...classes.map((name) => element("option", { value: name }, name)));
  Object.assign($("label"), { multiple: target === "multi-label", hidden: target === "number" });
  [$("method").textContent, $("number").hidden, $("learning").hidden] = [method, target !== "number", !personal];
})();
