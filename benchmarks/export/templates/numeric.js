// Arithmetic on arrays, and ridge regression for many penalties at once. A matrix is an array of rows.

export const range = (length) => Array.from({ length }, (_, index) => index);
export const zeros = (length) => new Float64Array(length);
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const clip = (value, low, high = Infinity) => Math.min(Math.max(value, low), high);
export const largest = (values) => values.reduce((most, value) => Math.max(most, value), -Infinity);
export const argmax = (values) => values.indexOf(largest(values));
export const plus = (first, second, factor = 1) => Array.from(first, (value, i) => value + factor * second[i]);
export const times = (values, factor) => Array.from(values, (value) => value * factor);
export const unit = (values) => times(values, 1 / Math.max(Math.sqrt(dot(values, values)), 1e-12));
export const product = (matrix, vector) => matrix.map((row) => dot(row, vector));
export const expit = (value) => 1 / (1 + Math.exp(-value));
export const logit = (value) => Math.log(value / (1 - value));
export const logExpit = (value) => Math.min(value, 0) - Math.log1p(Math.exp(-Math.abs(value)));
export const softmax = (values) => logSoftmax(values).map(Math.exp);
export const differences = (values) => values.map((value, i) => value - (values[i - 1] ?? 0));

export function dot(first, second, length = first.length) {
  let total = 0;
  for (let i = 0; i < length; i++) total += first[i] * second[i];
  return total;
}

export function cumulative(values) {
  let total = 0;
  return Array.from(values, (value) => (total += value));
}

export function logSumExp(values) {
  const most = largest(values);
  return most === -Infinity ? most : most + Math.log(sum(values.map((value) => Math.exp(value - most))));
}

export function logSoftmax(values) {
  const total = logSumExp(values);
  return Array.from(values, (value) => value - total);
}

/** Return the sum of the rows, each times its factor. `width` is their length. */
export function weighted(rows, factors, width) {
  const total = zeros(width);
  rows.forEach((row, n) => {
    for (let i = 0; i < width; i++) total[i] += factors[n] * row[i];
  });
  return total;
}

/** Return the sum of each row's outer product with itself, times its factor. */
export function gram(rows, factors, width) {
  return range(width).map((i) => weighted(rows, rows.map((row, n) => factors[n] * row[i]), width));
}

/**
 * Return the rows as `inputs` of a regression, with a last column of ones, and a function that maps the fitted weights
 * `back`. With fewer rows than columns, the inputs are coordinates in the rows' span, since only that can be learnt.
 */
export function regressionInputs(rows, width) {
  if (rows.length >= width) return { inputs: rows.map((row) => [...row, 1]), size: width + 1, back: (own) => own };
  const basis = [];
  for (const row of rows) {
    const rest = basis.reduce((left, known) => plus(left, known, -dot(left, known)), row);
    if (dot(rest, rest) > 1e-14 * dot(row, row)) basis.push(unit(rest));
  }
  const back = (own) => [...weighted(basis, own, width), own.at(-1)];
  return { inputs: rows.map((row) => [...product(basis, row), 1]), size: basis.length + 1, back };
}

/** Factorise `matrix` without its last row and column, plus `penalty` on the diagonal, by Cholesky's method. */
function factorised(matrix, penalty) {
  const size = matrix.length - 1, lower = range(size).map(() => zeros(size));
  for (let i = 0; i < size; i++) {
    for (let j = 0; j <= i; j++) {
      const rest = matrix[i][j] - dot(lower[i], lower[j], j);
      lower[i][j] = j < i ? rest / lower[j][j] : Math.sqrt(Math.max(rest, 0) + penalty);
    }
  }
  function solve(wanted) {
    const found = zeros(size);
    for (let i = 0; i < size; i++) found[i] = (wanted[i] - dot(lower[i], found, i)) / lower[i][i];
    for (let i = size - 1; i >= 0; i--) {
      found[i] /= lower[i][i];
      for (let j = 0; j < i; j++) found[j] -= lower[i][j] * found[i];
    }
    return found;
  }
  return { solve, logDeterminant: sum(lower.map((row, i) => Math.log(row[i] ** 2 / penalty))) };
}

/**
 * Return a function that fits ridge regressions with this Gram matrix, whose last column is the intercept's. Given an
 * output's moments, it returns a fit for each pair of penalties: its `weights`, by how much it lowers the penalised sum
 * of squares (`explained`), and the log-determinant in its marginal likelihood (`complexity`).
 */
export function ridge(matrix, penalties, interceptPenalties) {
  const constant = matrix.at(-1);
  const parts = penalties.map((penalty) => factorised(matrix, penalty));
  return (moments) =>
    parts.flatMap(({ solve, logDeterminant }) => {
      const slopes = solve(moments), ofConstant = solve(constant);
      const examples = Math.max(constant.at(-1) - dot(ofConstant, constant), 0);
      const unexplained = moments.at(-1) - dot(slopes, constant);
      return interceptPenalties.map((penalty) => {
        const intercept = unexplained / (examples + penalty);
        return {
          weights: [...plus(slopes, ofConstant, -intercept), intercept],
          explained: dot(slopes, moments) + intercept * unexplained,
          complexity: Math.log1p(examples / penalty) + logDeterminant,
        };
      });
    });
}

/** Return each output's mean weights. A pair of penalties counts by exp(-deviance / 2), given all outputs' fits for it. */
export function averaged(fitsByOutput, deviance) {
  const shares = softmax(fitsByOutput[0].map((_, pair) => -deviance(fitsByOutput.map((fits) => fits[pair])) / 2));
  return fitsByOutput.map((fits) => weighted(fits.map((fit) => fit.weights), shares, fits[0].weights.length));
}
