// Gradient-boosted trees. They are arrays with an entry for each node, and both children of a leaf are the leaf itself.
import { countUpTo } from "./features.js";
import { dot, plus, range, sum, zeros } from "./numeric.js";

/** Return the sum of the trees' values for each of `width` outputs, among which they take turns. From the tree `first` on. */
export function treeOutputs({ roots, column, threshold, left, right, value }, inputs, width, first = 0) {
  const outputs = zeros(width);
  roots.slice(first).forEach((node, number) => {
    while (left[node] !== node) node = inputs[column[node]] <= threshold[node] ? left[node] : right[node];
    outputs[number % width] += value[node];
  });
  return outputs;
}

/** Return the trees for one user's rows, or null if none helps. Their depth and number are chosen on held-out rows. */
export function boosted(problems, loss, noise, settings) {
  if (problems.length < settings.least_rows) return null;
  const edges = problems[0].inputs.map((_, column) => edgesOf(problems.map((one) => one.inputs[column]), settings));
  const rows = problems.map((one) => {
    const all = [...one.inputs, 1, ...one.wanted], order = dot(all, all.map((_, i) => Math.sin(i + 1)));
    return { ...one, order, bins: edges.map((own, column) => countUpTo(own, one.inputs[column])) };
  });
  rows.sort((a, b) => a.order - b.order);
  const [heldOut, others] = [true, false].map((isHeld) => rows.filter((_, n) => (n % settings.held_out === 2) === isHeld));

  /** Yield the trees so far, and the mean loss on `tested`, round after round. */
  function* rounds(used, depth, tested = []) {
    const trees = { roots: [], column: [], threshold: [], left: [], right: [], value: [] };
    const fitted = used.map((row) => ({ ...row })), scored = tested.map((row) => ({ ...row }));
    while (true) {
      yield [trees, sum(scored.map((row) => loss.of(row.start, row.wanted)))];
      const derivatives = fitted.map((row) => loss.derivatives(row.start, row.wanted, noise)), first = trees.roots.length;
      for (const k of range(loss.outputs)) {
        fitted.forEach((row, n) => ([row.pull, row.curvature] = derivatives[n][k].map(Math.fround)));
        trees.roots.push(grown(trees, fitted, depth, edges, settings, true));
      }
      for (const row of [...fitted, ...scored]) row.start = plus(row.start, treeOutputs(trees, row.inputs, loss.outputs, first));
    }
  }

  let best = { mean: Infinity };
  for (const depth of settings.depths.slice(0, rows.length < settings.rows_for_depth ? 1 : undefined)) {
    let own = { mean: Infinity }, length = 0;
    for (const [, mean] of rounds(others, depth, heldOut)) {
      if (mean < own.mean) own = { mean, length, depth };
      if (length === settings.most_rounds || length - own.length >= Math.min(settings.patience, Math.floor(heldOut.length / 3))) break;
      length++;
    }
    if (own.mean < best.mean) best = own;
  }
  for (const [trees] of rounds(rows, best.depth)) if (trees.roots.length === best.length * loss.outputs) return trees;
}

/** Return the values at which a column may be split: between its quantiles. */
function edgesOf(values, { bins, between }) {
  const sorted = Float64Array.from(values).sort();
  const shares = range(bins).map((n) => (n === bins - 1 ? 1 : n * (1 / (bins - 1))));
  const quantiles = [...new Set(shares.map((share) => sorted[Math.floor((sorted.length - 1) * share)]))];
  return quantiles.slice(1).map((high, n) => quantiles[n] + between * (high - quantiles[n]));
}

/** Add the node for these rows to `trees`, with all nodes below it, and return its number. */
function grown(trees, rows, depth, edges, settings, isRoot = false) {
  const { least_in_a_leaf: least, penalty, rate } = settings, node = trees.value.length;
  const pull = sum(rows.map((row) => row.pull)), curvature = sum(rows.map((row) => row.curvature));
  const merit = (pulls, curvatures) => pulls ** 2 / (curvatures + penalty);
  let best = { gain: isRoot ? 0 : merit(pull, curvature) };
  for (const column of depth && rows.length >= 2 * least ? range(edges.length) : []) {
    const [counts, pulls, curvatures] = range(3).map(() => zeros(edges[column].length + 1));
    for (const row of rows) {
      counts[row.bins[column]]++;
      pulls[row.bins[column]] += row.pull;
      curvatures[row.bins[column]] += row.curvature;
    }
    for (let bin = 0, count = 0, ownPull = 0, ownCurvature = 0; bin < edges[column].length; bin++) {
      [count, ownPull, ownCurvature] = [count + counts[bin], ownPull + pulls[bin], ownCurvature + curvatures[bin]];
      if (Math.min(count, rows.length - count) < least || Math.min(ownCurvature, curvature - ownCurvature) < 1e-3) continue;
      const gain = merit(ownPull, ownCurvature) + merit(pull - ownPull, curvature - ownCurvature);
      if (gain > best.gain) best = { gain, column, bin };
    }
  }
  trees.value.push(isRoot ? 0 : (rate * pull) / (curvature + penalty));
  trees.left[node] = trees.right[node] = node;
  if (best.column === undefined) return node;
  const { column, bin } = best;
  [trees.column[node], trees.threshold[node]] = [column, edges[column][bin]];
  trees.left[node] = grown(trees, rows.filter((row) => row.bins[column] <= bin), depth - 1, edges, settings);
  trees.right[node] = grown(trees, rows.filter((row) => row.bins[column] > bin), depth - 1, edges, settings);
  return node;
}
