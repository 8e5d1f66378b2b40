// Turn an input into what a model needs of it: its `vector`, and from a language model the classes' `scores`.
import { clip, logSoftmax, logSumExp, plus, range, sum, unit } from "./numeric.js";

/** Return an asynchronous function that reads one input, as the part `reader` of model.json describes. */
export async function openReader(reader, fetched) {
  const ort = await import("./runtime/ort.wasm.bundle.min.mjs");
  const graph = new Uint8Array(await (await fetched("model.onnx")).arrayBuffer());
  const session = await ort.InferenceSession.create(graph);
  const integers = (values, shape) => new ort.Tensor("int64", BigInt64Array.from(values, BigInt), shape);
  const floats = (values, shape) => new ort.Tensor("float32", Float32Array.from(values), shape);
  const embed = async (inputs) => ({ vector: unit((await session.run(inputs)).vectors.data) });
  if (reader.type === "image") {
    return async (image) => embed({ pixels: floats(await pixelsOf(image, reader), [1, 3, reader.side, reader.side]) });
  }

  const { Tokenizer } = await import("./runtime/tokenizers.min.mjs");
  const tokenizer = new Tokenizer(await (await fetched("tokenizer.json")).json(), {});
  const encode = (text) => tokenizer.encode(text, { add_special_tokens: false }).ids;
  if (reader.type === "text") {
    return (text) => {
      const own = encode(reader.prefix + text).slice(0, reader.max_tokens - reader.before.length - reader.after.length);
      const tokens = [...reader.before, ...own, ...reader.after];
      return embed({ tokens: integers(tokens.length ? tokens : encode("."), [1, tokens.length || 1]) });
    };
  }

  return async (text) => {
    let shown = text.split(/[\p{White_Space}\x1c-\x1f]+/u).filter(Boolean).join(" ");
    if (encode(shown).length > reader.max_tokens) {
      const kept = encode(shown).slice(0, reader.max_tokens);
      shown = tokenizer.decode(kept, { clean_up_tokenization_spaces: false }).replace(/\ufffd+$/, "").trimEnd();
    }
    const context = [...reader.before, ...encode(reader.prompt.join(shown)), ...reader.after];
    context.length -= reader.replaced_tokens;
    const { tokens, depths, mask, rows, targets } = labelTree(context, reader.spellings.flat());
    const outputs = await session.run({
      tokens: integers(tokens, [1, tokens.length]),
      depths: integers(depths, [1, tokens.length]),
      spread: integers(range(tokens.length), [1, tokens.length]),
      places: integers(range(tokens.length), [tokens.length]),
      mask: floats(mask, [1, 1, tokens.length, tokens.length]),
      rows: integers(rows, [rows.length]),
      past: floats([], reader.past_shape),
    });
    const { data, dims } = outputs.log_probabilities;
    const ofSpellings = targets.map((steps) => sum(steps.map(([row, token]) => data[row * dims.at(-1) + token])));
    const exclusive = withoutLongerOnes(ofSpellings, reader.spellings.flat());
    const summed = reader.spellings.map((own) => logSumExp(exclusive.splice(0, own.length)));
    const state = outputs.states.data.slice(0, outputs.states.dims.at(-1));
    const scores = logSoftmax(reader.calibration ? plus(summed, reader.calibration, -1) : summed);
    return { scores, vector: reader.centre && unit(plus(state, reader.centre, -1)) };
  };
}

/**
 * Return one forward pass over a prompt and all labels, each of which sees only the prompt and its own earlier tokens.
 * `rows` are the positions whose output is read. `targets` has for each label its tokens, with the row that predicts each.
 */
function labelTree(context, labels) {
  const tokens = [...context], depths = range(context.length), rows = [context.length - 1];
  const visible = depths.map((depth) => range(depth + 1)), rowAfter = new Map([["", 0]]);
  const targets = labels.map((label) =>
    label.map((token, step) => {
      const earlier = label.slice(0, step);
      if (!rowAfter.has(earlier.join())) {
        visible.push([...visible[rows[rowAfter.get(earlier.slice(0, -1).join())]], tokens.length]);
        rowAfter.set(earlier.join(), rows.push(tokens.length) - 1);
        depths.push(context.length + step - 1);
        tokens.push(earlier.at(-1));
      }
      return [rowAfter.get(earlier.join()), token];
    }),
  );
  const mask = new Float32Array(tokens.length ** 2).fill(-1e30);
  visible.forEach((own, row) => own.forEach((column) => (mask[row * tokens.length + column] = 0)));
  return { tokens, depths, mask, rows, targets };
}

/** Subtract from each label's log-probability that of the longer labels which start with it. */
function withoutLongerOnes(scores, labels) {
  const result = [...scores], done = [];
  for (const index of range(labels.length).sort((a, b) => labels[b].length - labels[a].length)) {
    const longer = done.filter((other) => labels[index].every((token, step) => labels[other][step] === token));
    const isRepeated = longer.some((other) => labels[other].length === labels[index].length);
    const taken = sum(longer.map((other) => Math.exp(result[other] - scores[index])));
    result[index] = isRepeated ? -Infinity : scores[index] + Math.log(Math.max(1 - taken, 1e-7));
    done.push(index);
  }
  return result;
}

/** Return an image's pixels by channel: scaled so that its shorter side fits, cropped to its centre, and standardised. */
async function pixelsOf(image, { side, mean, deviation, filter }) {
  const bitmap = await createImageBitmap(image, { colorSpaceConversion: "none" }), { width, height } = bitmap;
  const canvas = new OffscreenCanvas(width, height).getContext("2d");
  canvas.fillStyle = "white";
  canvas.fillRect(0, 0, width, height);
  canvas.drawImage(bitmap, 0, 0);
  const { data } = canvas.getImageData(0, 0, width, height);
  const [across, down] = [width, height].map((length) => resampling(length, Math.min(width, height), side, filter));
  const mixed = (taps, value) => clip(Math.round(sum(taps.map(([at, weight]) => weight * value(at)))), 0, 255);
  return range(3).flatMap((channel) => {
    const rows = range(height).map((y) => across.map((taps) => mixed(taps, (x) => data[4 * (y * width + x) + channel])));
    const scaled = down.flatMap((taps) => range(side).map((x) => mixed(taps, (y) => rows[y][x])));
    return scaled.map((value) => (value / 255 - mean[channel]) / deviation[channel]);
  });
}

const FILTERS = {
  bilinear: (x) => Math.max(1 - x, 0),
  bicubic: (x) => (x < 1 ? 1.5 * x ** 3 - 2.5 * x ** 2 + 1 : x < 2 ? -0.5 * x ** 3 + 2.5 * x ** 2 - 4 * x + 2 : 0),
};

/** Return for each of the `side` central pixels its source pixels and their weights. A canvas would scale otherwise than Python. */
function resampling(length, shorter, side, filter) {
  const scaled = Math.floor((side * length) / shorter), step = length / scaled, reach = Math.max(step, 1);
  const spare = scaled - side, first = Math.floor(spare / 2) + (spare % 4 === 3); // a half rounds to the even number
  return range(side).map((place) => {
    const centre = (first + place + 0.5) * step;
    const taps = range(length).map((at) => [at, FILTERS[filter](Math.abs(at + 0.5 - centre) / reach)]);
    const total = sum(taps.map(([, weight]) => weight));
    return taps.filter(([, weight]) => weight).map(([at, weight]) => [at, weight / total]);
  });
}
