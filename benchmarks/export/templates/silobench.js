// Predict with an exported Silobench model, and learn from a user's own examples. It only reads the files beside it.
//
//   const model = await load();
//   const mine = await model.forUser([{ input: "the soup was cold", label: "negative" }]);
//   const { prediction, probabilities } = await mine.predict("what a day");
import { readCell } from "./features.js";
import { headFor } from "./heads.js";
import { argmax, cumulative, softmax } from "./numeric.js";
import { openReader } from "./readers.js";
import { tableModelFor } from "./tables.js";

/** Return the model, as for a user who has no examples yet. Its `description` is the content of model.json. */
export async function load() {
  const model = await (await fetched("model.json")).json();
  const readOne = model.reader && (await openReader(model.reader, fetched));
  let latest = Promise.resolve(); // the runtime takes one call at a time
  const inTurn = (input) => (latest = latest.catch(() => {}).then(() => readOne(input)));
  const known = new WeakMap();

  async function read(input) {
    if (model.inputs === "image") return inTurn(input);
    if (model.inputs === "text") {
      const { text, context } = input?.text === undefined ? { text: input } : input;
      if (typeof text !== "string") throw new Error("Give each input as a text, or as { text, context }.");
      return { numbers: [], codes: [], ...(await inTurn(joined(text, context))) };
    }
    const { names, text, context } = model.columns;
    const lacking = [...names, text, context].find((name) => name !== null && !Object.hasOwn(Object(input), name));
    if (lacking !== undefined) throw new Error(`The input has no column "${lacking}". Give null for an empty cell.`);
    const cells = names.map((name) => readCell(input[name], name, model.columns, model.shared?.encoding.category_codes));
    const ofText = readOne ? await inTurn(joined(text && input[text], context && input[context])) : {};
    return { numbers: cells.map(([number]) => number), codes: cells.map(([, code]) => code), ...ofText };
  }

  function predictor(history) {
    const outputsOf = (model.columns ? tableModelFor : headFor)(model, history);
    return {
      description: model,
      /** Return an input's `prediction`: a class, a list of classes or a number. With classes, also their `probabilities`. */
      predict: async (input) => answer(model, outputsOf(await read(input))),
      /** Return the predictor of the user who has these examples, each `{ input, label }`. This one stays as it is. */
      async forUser(examples) {
        const own = [];
        for (const example of model.personal ? examples.slice(-(model.personal.max_examples ?? Infinity)) : []) {
          if (known.get(example)?.input !== example.input) known.set(example, { input: example.input, ...(await read(example.input)) });
          own.push({ ...known.get(example), ...readLabel(model, example.label) });
        }
        return predictor(own);
      },
    };
  }
  return predictor([]);
}

export async function fetched(name) {
  const response = await fetch(new URL(name, import.meta.url));
  if (!response.ok) throw new Error(`Cannot read ${name}: the server answered ${response.status}.`);
  return response;
}

function joined(text, context) {
  const [own, more] = [text, context].map((part) => String(part ?? "").trim().replace(/\r\n?/g, "\n").normalize("NFC").toWellFormed());
  return more ? `${own}\nContext: ${more}` : own;
}

/** Return a label as its `number`, or as `marks`: a 1 for each class that it has. */
function readLabel({ target, classes }, label) {
  if (target === "number") {
    if (!Number.isFinite(label)) throw new Error(`The label ${JSON.stringify(label)} is no number.`);
    return { number: label };
  }
  const names = (target === "multi-label" ? [label].flat() : [label]).map(String);
  const unknown = names.find((name) => !classes.includes(name));
  if (unknown !== undefined) throw new Error(`The label "${unknown}" is none of ${classes.join(", ")}.`);
  return { marks: classes.map((name) => Number(names.includes(name))) };
}

/** Predict the likeliest class, for ratings the median, and for several labels all those above the threshold. */
function answer({ target, classes, threshold }, scores) {
  if (target === "number") return { prediction: scores };
  const probabilities = target === "multi-label" ? scores.map(Math.exp) : softmax(scores);
  if (target === "multi-label") return { prediction: classes.filter((_, k) => probabilities[k] > threshold), probabilities };
  const median = () => cumulative(probabilities).findIndex((atMost) => atMost >= 0.5 - 1e-6);
  return { prediction: classes[target === "ordinal" ? median() : argmax(scores)], probabilities };
}
