// The shared head on a frozen model, and the ways in which a user makes it their own. Scores are log-probabilities.
import {
  argmax, averaged, clip, cumulative, differences, dot, gram, logExpit, logSoftmax, logit, plus, product, range,
  regressionInputs, ridge, softmax, sum, times, unit, weighted, zeros,
} from "./numeric.js";

/** Return the function from a read input to its scores, for a user with this history. */
export function headFor(model, history) {
  return model.personal ? WAYS[model.personal.way](model, history) : (input) => sharedScores(model, input);
}

export const logProbabilities = (model, logits) => (model.target === "multi-label" ? logits.map(logExpit) : logSoftmax(logits));

function sharedScores(model, input) {
  const { shared, least_probability: least } = model;
  if (!shared) return input.scores.slice(0, model.classes.length); // with several labels, a last one stands for none
  let outputs = plus(product(shared.weights, input.vector), shared.bias);
  if (input.scores) outputs = plus(outputs, input.scores.map((score) => Math.max(score, shared.least_score)));
  if (shared.outputs === "logits") return logProbabilities(model, outputs);
  if (model.target === "multi-label") return outputs.map((output) => Math.log(clip(output, least, 1 - least)));
  return logSoftmax(outputs.map((output) => Math.log(clip(output, least))));
}

const classCounts = (model, history) => weighted(history.map((one) => one.marks), history.map(() => 1), model.classes.length);

const WAYS = {
  /** Put the user's label prior in place of the one that the shared model assumes. */
  prior(model, history) {
    const { assumed, weight } = model.personal;
    const own = times(plus(classCounts(model, history), assumed, weight), 1 / (history.length + weight));
    const shifted = (score, k) =>
      model.target === "multi-label"
        ? logit(Math.min(Math.exp(score), 1 - 1e-9)) + logit(own[k]) - logit(assumed[k])
        : score + Math.log(own[k] / assumed[k]);
    return (input) => logProbabilities(model, sharedScores(model, input).map(shifted));
  },

  /** Score each class by the cosine to its prototype: the sum of its weighted description and the user's examples. */
  prototypes(model, history) {
    const { descriptions, scale, centred, impossible } = model.personal, width = descriptions[0].length;
    const mean = (rows) =>
      centred && history.length > 1 ? weighted(rows, rows.map(() => 1 / rows.length), width) : zeros(width);
    const middle = mean(history.map((one) => one.vector)), ofDescriptions = mean(descriptions);
    const prototypes = descriptions.map((description, k) => {
      const own = history.filter((one) => argmax(one.marks) === k).map((one) => plus(one.vector, middle, -1));
      const total = own.reduce((known, vector) => plus(known, vector), plus(description, ofDescriptions, -1));
      return own.length || description.some(Boolean) ? unit(total) : null;
    });
    return (input) => {
      const vector = plus(input.vector, middle, -1);
      return logSoftmax(prototypes.map((prototype) => scale * (prototype ? dot(vector, prototype) : impossible)));
    };
  },

  /** Add to the shared model's probabilities a ridge regression of its errors on the user's examples. */
  residual(model, history) {
    if (!history.length) return (input) => sharedScores(model, input);
    const { penalties, intercept_penalties, balanced } = model.personal, isOrdinal = model.target === "ordinal";
    function shared(input) {
      const scores = sharedScores(model, input);
      return model.target === "multi-label" ? scores.map(Math.exp) : softmax(scores);
    }
    const errors = history.map((one) => plus(one.marks, shared(one), -1)).map((own) => (isOrdinal ? cumulative(own) : own));
    const counts = classCounts(model, history), present = counts.filter(Boolean).length;
    const factors = history.map((one) => (balanced ? history.length / present / dot(one.marks, counts) : 1));
    const { inputs, size, back } = regressionInputs(history.map((one) => one.vector), history[0].vector.length);
    const fit = ridge(gram(inputs, factors, size), penalties, intercept_penalties);
    const fits = range(counts.length).map((k) => fit(weighted(inputs, errors.map((own, n) => factors[n] * own[k]), size)));
    const squares = dot(factors, errors.map((own) => dot(own, own)));
    const left = (pair) => Math.max(squares - sum(pair.map((one) => one.explained)), 1e-9);
    const weights = averaged(fits, (pair) => pair[0].complexity + history.length * Math.log(left(pair))).map(back);
    return (input) => {
      let outputs = plus(isOrdinal ? cumulative(shared(input)) : shared(input), product(weights, [...input.vector, 1]));
      let atMost = 0;
      if (isOrdinal) outputs = differences(outputs.map((output) => (atMost = clip(output, atMost, 1))));
      const scores = outputs.map((output) => Math.log(clip(output, model.least_probability)));
      return model.target === "multi-label" ? scores.map((score) => Math.min(score, 0)) : logSoftmax(scores);
    };
  },
};
