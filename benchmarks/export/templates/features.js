// Read the cells of a table's row, and encode rows as numbers. Each cell is a number, a category or empty.
import { clip, cumulative, range, sum, times } from "./numeric.js";

const EMPTY = 1;
const UNSEEN = /[\xad\u200b-\u200f\u202a-\u202e\u2060\u2066-\u2069\ufe0e\ufe0f\ufeff]/g;

/** Return a cell's number and its code: 0 for a number, `EMPTY`, or a hash of its category. */
export function readCell(cell, name, columns, knownCodes = []) {
  if (typeof cell === "number") return Number.isFinite(cell) ? [Math.fround(cell), 0] : [NaN, EMPTY];
  const text = String(cell?.category ?? cell ?? "").replace(UNSEEN, "").normalize("NFKC").trim();
  const dotted = columns.decimal_mark === "," ? text.replace(".", "?").replace(",", ".") : text;
  if (/^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i.test(dotted)) return [Math.fround(Number(dotted)), 0];
  const folded = text.toUpperCase().toLowerCase().replaceAll("ς", "σ").replaceAll("\u2212", "-").replaceAll("\u2019", "'");
  const key = folded.replace(/\.$/, "").split(/\s+/).filter(Boolean).join(" ");
  if (Object.hasOwn(columns.truth, key)) return [columns.truth[key], 0];
  if (columns.missing.includes(key) || /^(#\S+[!?]|#n\/a|#nv|#{3,})$/.test(folded)) return [NaN, EMPTY];
  const code = EMPTY + 1 + (crc32(key) % (columns.category_codes - EMPTY - 1));
  // Python reads a number with a unit or with thousands by looking at its whole column, which one cell does not show.
  const mayBeNumber = /^[^\p{L}\d<>≤≥]*\d[\d.,' ]*([^\d<>≤≥+]*|(\/|[\p{L} ]+ ) ?\d+\D*)$/u.test(text);
  if (mayBeNumber && !knownCodes.includes(code) && cell.category === undefined) {
    throw new Error(`Give "${text}" in the column "${name}" as a plain number, or as { category: "${text}" }.`);
  }
  return [NaN, code];
}

function crc32(text) {
  let crc = ~0;
  for (const byte of new TextEncoder().encode(text)) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  }
  return ~crc >>> 0;
}

/** Return a row's standardised numbers, its bins and categories one-hot, and its text's embedding. */
export function encoded(encoding, { numbers, codes, vector = [] }, columns) {
  const { low, high, mean, deviation, bin_low, bin_high, category_codes, shares } = encoding;
  const scaled = encoding.columns.map((column, i) => (clip(numbers[column], low[i], high[i]) - mean[i]) / deviation[i] || 0);
  const inBins = encoding.bin_columns.map((column, i) => bin_low[i] <= numbers[column] && numbers[column] < bin_high[i]);
  const inCategories = encoding.category_columns.map((column, i) => codes[column] === category_codes[i]);
  const oneHot = [...inBins, ...inCategories].map((isIn, i) => isIn - shares[i]);
  return [...scaled, ...oneHot, ...times(vector, columns.text_length)];
}

/** Return how many of the sorted `edges` are at most `value`. */
export function countUpTo(edges, value) {
  let low = 0, high = edges.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (edges[middle] <= value) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** Return the encoding that one user learns from their own rows. */
export function fitEncoding(rows, width, loss, settings) {
  const { octaves, bins_in_an_octave: steps } = settings, examples = Math.max(rows.length, 1e-9);
  const positive = range(2 * octaves * steps).map((n) => 2 ** (Math.floor(n / steps) - octaves) * (1 + (n % steps) / steps));
  const edges = [...times(positive, -1).reverse(), ...positive];
  const names = "columns low high mean deviation bin_columns bin_low bin_high category_columns category_codes";
  const encoding = Object.fromEntries(names.split(" ").map((name) => [name, []]));
  const add = (values) => Object.entries(values).forEach(([name, value]) => encoding[name].push(value));
  const binSizes = [], categories = [];
  for (const column of range(width)) {
    const { counts, varies, ...figures } = described(rows.map((row) => row.numbers[column]), edges, settings);
    if (varies) add({ columns: column, ...figures });
    const used = range(counts.length).filter((bin) => counts[bin]);
    for (const bin of used.length > 2 ? used : []) {
      const isFrequentZero = bin === positive.length - 1 && counts[bin] > 0.05 * sum(counts);
      if (used.length > settings.few_values && !isFrequentZero) continue;
      add({ bin_columns: column, bin_low: edges[bin], bin_high: edges[bin + 1] });
      binSizes.push(counts[bin]);
    }
    const sizes = new Map();
    rows.forEach(({ codes }) => sizes.set(codes[column], (sizes.get(codes[column]) ?? 0) + 1));
    const words = [...sizes].filter(([code]) => code > EMPTY).sort((a, b) => b[1] - a[1] || a[0] - b[0]);
    const kept = [...(sizes.has(EMPTY) ? [[EMPTY, sizes.get(EMPTY)]] : []), ...words.slice(0, settings.most_categories)];
    categories.push(...kept.map(([code, size]) => ({ column, code, size })));
  }
  categories.sort((a, b) => (a.code > EMPTY) - (b.code > EMPTY));
  categories.forEach(({ column, code }) => add({ category_columns: column, category_codes: code }));
  encoding.shares = [...binSizes, ...categories.map((one) => one.size)].map((size) => size / examples);

  if (!loss.isNumeric) {
    const sizes = range(loss.outputs).map((k) => sum(rows.map((row) => row.wanted[k])) + 0.5);
    return { ...encoding, start: sizes.map((size) => Math.log(size / (examples + 1 - (loss.isSoftmax ? 0 : size)))), noise: 1 };
  }
  if (!rows.length) return { ...encoding, start: [sum(loss.levels) / loss.levels.length || 0], noise: 1 };
  const { mean, deviation } = described(rows.map((row) => row.wanted[0]), edges, settings);
  return { ...encoding, start: [mean], noise: Math.sqrt(2 / Math.PI) * deviation };
}

/** Return a column's counts by bin, a range that stray values do not stretch, and the mean and deviation within it. */
function described(column, edges, { trimmed, reach }) {
  const values = column.filter((value) => !Number.isNaN(value)), size = values.length, counts = Array(edges.length - 1).fill(0);
  values.forEach((value) => counts[clip(countUpTo(edges, value) - 1, 0, counts.length - 1)]++);
  const sums = cumulative(counts);
  function ends(cut) {
    const first = Math.max(sums.findIndex((total) => total > cut), 0);
    return [edges[first], edges[Math.max(first, sums.findIndex((total) => total >= size * (1 - 1e-9) - cut)) + 1]];
  }
  let [low, high] = ends(Math.min(trimmed * size + 1, 0.15 * size));
  const isZero = high - low < 4 * edges[edges.length / 2];
  [low, high] = isZero ? ends(0) : [low - reach * (high - low), high + reach * (high - low)];
  const middle = (low + high) / 2, half = (high - low) / 2;
  const scaled = values.map((value) => clip((value - middle) / half, -1, 1)), mean = sum(scaled) / size;
  const variance = clip(sum(scaled.map((value) => value ** 2)) / size - mean ** 2, 1e-7, 1);
  return { counts, varies: variance > 1e-7, low, high, mean: middle + half * mean, deviation: half * Math.sqrt(variance) };
}
