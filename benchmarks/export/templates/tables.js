// A model of a table: the shared one, a user's own, or a user's correction of the shared one.
import { encoded, fitEncoding } from "./features.js";
import { logProbabilities } from "./heads.js";
import {
  averaged, clip, differences, dot, expit, gram, logExpit, logSoftmax, plus, product, range, regressionInputs, ridge,
  softmax, sum, times, weighted, zeros,
} from "./numeric.js";
import { boosted, treeOutputs } from "./trees.js";

/** Return the function from a read row to its scores, or to its number, for a user with this history. */
export function tableModelFor(model, history) {
  const { shared, personal, columns } = model, loss = lossOf(model);
  const sharedOutputs = (row) => plus(shared.encoding.start, added(shared, encoded(shared.encoding, row, columns)));
  let fitted = shared, outputsOf = sharedOutputs;
  if (personal) {
    const rows = history.map((row) => ({ ...row, wanted: loss.wanted(row) }));
    const encoding = fitEncoding(rows, columns.names.length, loss, personal);
    const centre = shared && weighted(rows.map(sharedOutputs), rows.map(() => 1 / rows.length), loss.outputs);
    function problem(row) {
      const inputs = encoded(encoding, row, columns), start = shared ? sharedOutputs(row) : encoding.start;
      // The shared model's outputs are inputs too, so that a user can trust it more or less.
      const trust = shared ? times(plus(start, centre, -1), 1 / shared.linear.noise) : [];
      return { inputs: [...trust, ...inputs], start, wanted: row.wanted };
    }
    const problems = rows.map(problem), linear = fitLinear(problems, (shared?.linear ?? encoding).noise, loss, personal);
    const afterLinear = problems.map((one) => ({ ...one, start: plus(one.start, added({ linear }, one.inputs)) }));
    fitted = { encoding, linear, trees: personal.trees && boosted(afterLinear, loss, linear.noise, personal.trees) };
    outputsOf = (row) => plus(problem(row).start, rows.length ? added(fitted, problem(row).inputs) : zeros(loss.outputs));
  }
  return (row) => {
    const outputs = plus(outputsOf(row), (shared ?? fitted).encoding.start, model.balanced ? -1 : 0);
    if (model.target === "number") return outputs[0];
    if (!loss.isNumeric) return logProbabilities(model, outputs.length < model.classes.length ? [0, ...outputs] : outputs);
    // A rating's errors are taken as logistic.
    const limits = loss.levels.slice(1).map((level, k) => (level + loss.levels[k]) / 2);
    const below = limits.map((limit) => expit(((limit - outputs[0]) * Math.log(4)) / fitted.linear.noise));
    return differences([...below, 1]).map((share) => Math.log(clip(share, model.least_probability)));
  };
}

function added({ linear, trees }, inputs) {
  const outputs = product(linear.weights, [...inputs, 1]);
  return trees ? plus(outputs, treeOutputs(trees, inputs, outputs.length)) : outputs;
}

/** Return the loss: the cross-entropy for classes, and Huber's loss or the squared error for numbers and ratings. */
function lossOf({ target, classes, levels, personal }) {
  const isNumeric = target === "number" || target === "ordinal", isSoftmax = target === "class" && classes.length > 2;
  const outputs = isSoftmax || target === "multi-label" ? classes.length : 1;
  function errors(made, wanted) {
    if (isNumeric) return [wanted[0] - (levels.length ? clip(made[0], levels[0], levels.at(-1)) : made[0])];
    return plus(wanted, isSoftmax ? softmax(made) : made.map(expit), -1);
  }
  return {
    isNumeric, isSoftmax, outputs, levels, errors,
    wanted: (row) => (isNumeric ? [row.number ?? dot(row.marks, levels)] : row.marks.slice(-outputs)),
    /** Return for each output the negative gradient, and the curvature that Newton's method uses. */
    derivatives(made, wanted, noise) {
      const limit = isNumeric && !personal.squared ? personal.huber * noise : Infinity;
      return errors(made, wanted).map((error, k) => {
        const curvature = (wanted[k] - error) * (1 - wanted[k] + error) * (1 + isSoftmax);
        return [clip(error, -limit, limit), isNumeric ? 1 : Math.max(curvature, Math.abs(error) / personal.largest_step)];
      });
    },
    /** Return what fits are compared by on a held-out row. */
    of(made, wanted) {
      if (isNumeric) return Math.abs(errors(made, wanted)[0]) ** (1 + personal.squared);
      return -(isSoftmax ? dot(wanted, logSoftmax(made)) : sum(made.map((one, k) => logExpit((2 * wanted[k] - 1) * one))));
    },
  };
}

/** Fit by Newton's method. Each step averages the solutions for many penalties, by their marginal likelihood. */
function fitLinear(problems, noise, loss, settings) {
  if (!problems.length) return { noise };
  const count = problems.length, width = problems[0].inputs.length, outputs = range(loss.outputs);
  const { inputs, size, back } = regressionInputs(problems.map((one) => one.inputs), width);
  let weights = outputs.map(() => zeros(size)), hessians, solvers;
  for (let step = 0; step < settings.most_steps; step++) {
    const made = problems.map((one, n) => plus(one.start, product(weights, inputs[n])));
    const derivatives = problems.map((one, n) => loss.derivatives(made[n], one.wanted, noise));
    if (loss.isNumeric ? step === 0 : settings.with_curvature.includes(step)) {
      hessians = outputs.map((k) => gram(inputs, derivatives.map((own) => own[k][1]), size));
      solvers = hessians.map((hessian) => ridge(hessian, settings.penalties, settings.intercept_penalties));
    }
    const pulls = outputs.map((k) => weighted(inputs, derivatives.map((own) => own[k][0]), size));
    const moments = outputs.map((k) => plus(product(hessians[k], weights[k]), pulls[k]));
    const squares = sum(derivatives.flat().map(([pull]) => pull ** 2)) + sum(outputs.map((k) => dot(weights[k], plus(moments[k], pulls[k]))));
    const next = averaged(outputs.map((k) => solvers[k](moments[k])), (fits) => {
      const left = (squares - sum(fits.map((fit) => fit.explained))) / noise ** 2;
      const complexity = (loss.isSoftmax ? settings.softmax_complexity : 1) * sum(fits.map((fit) => fit.complexity));
      return (loss.isNumeric ? count * Math.log(Math.max(left, 1e-12)) : left) + complexity;
    });
    const changes = outputs.map((k) => times(plus(next[k], weights[k], -1), 1 / noise));
    const trace = sum(hessians.flatMap((hessian) => hessian.map((row, i) => row[i])));
    const moved = (sum(outputs.map((k) => dot(changes[k], product(hessians[k], changes[k])))) * (Math.min(count, width) + 1)) / trace;
    const errors = problems.map((one, n) => Math.min(Math.abs(loss.errors(made[n], one.wanted)[0] / noise), 2 * settings.huber));
    const factor = loss.isNumeric ? Math.max(sum(errors) / count, 0.1) : 1;
    [weights, noise] = [next, noise * factor];
    if (moved < settings.tolerance && Math.abs(Math.log(factor)) < settings.noise_tolerance) break;
  }
  return { weights: weights.map(back), noise };
}
