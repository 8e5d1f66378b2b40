// Turns the guard's answers into elements. Users' text reaches the page only as text nodes.
const IDENTIFIERS = {
  email: "an e-mail address",
  phone: "a phone number",
  card: "a card number",
  name: "a person's name",
  address: "a street address",
  account: "an account number",
  key: "a key or password",
};
const MAX_QUOTED = 3;

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Rounded down, so that 0.599 does not read as the 0.60 of the next band.
export const shown = (risk) => (Math.floor(risk * 100 + 1e-9) / 100).toFixed(2);
export const bandOf = (risk, bands) => Object.keys(bands).findLast((band) => risk >= bands[band]);

// The server counts code points, and JavaScript's strings count halves of an emoji.
const passage = (signs, start, end) => signs.slice(start, end).join("");

export function headline(scan, title = "") {
  return element("p", { className: `band ${scan.band}` }, `${title}${scan.band} ${shown(scan.risk)} (${scan.attribute})`);
}

// One sentence for each attribute from MEDIUM on, and for each kind of identifier.
export function explanation(text, scan, bands) {
  const signs = Array.from(text);
  const quoted = (name) => {
    const own = scan.spans.filter((span) => span.attribute === name).map((span) => `“${passage(signs, span.start, span.end)}”`);
    return [...new Set(own)].slice(0, MAX_QUOTED).join(" and ");
  };
  const risky = Object.entries(scan.probabilities).filter(([, risk]) => risk >= bands.MEDIUM);
  const details = risky.map(([name, risk]) => {
    const verb = risk >= bands.HIGH ? "can probably" : "may be able to";
    return `A reader ${verb} tell your ${name} from ${quoted(name) || "the text as a whole"}.`;
  });
  if (!risky.length) details.push("The guard found nothing on your age, location, occupation or education.");
  const found = Object.keys(IDENTIFIERS).filter(quoted);
  const identifiers = found.map((name) => `Taken for ${IDENTIFIERS[name]}: ${quoted(name)}.`);
  return element("p", { className: "explanation" }, [...identifiers, ...details].join(" "));
}

export function bars(scan, bands) {
  return Object.entries(scan.probabilities).map(([name, value]) =>
    element("label", { className: `risk ${bandOf(value, bands)}` }, name, element("progress", { value }), shown(value)),
  );
}

const label = (span) => (span.kind === "hint" ? `hint at ${span.attribute}` : span.attribute);

export function marked(text, spans) {
  const signs = Array.from(text);
  const edges = [...new Set([0, signs.length, ...spans.flatMap((span) => [span.start, span.end])])].sort((a, b) => a - b);
  const parts = edges.slice(1).map((end, place) => {
    const part = passage(signs, edges[place], end);
    const names = spans.filter((span) => span.start < end && end <= span.end).map(label);
    return names.length ? element("mark", { title: names.join(", ") }, part) : part;
  });
  return element("p", { className: "marked" }, ...parts);
}

export function changed(changes) {
  const tags = { kept: "span", removed: "del", added: "ins" };
  return element("p", { className: "changes" }, ...changes.map(({ kind, text }) => element(tags[kind], {}, text)));
}

export const notes = (scan) => [
  ...scan.warnings.map((warning) => element("p", { className: "warning" }, warning)),
  element("p", { className: "unchecked" }, `Not checked: ${scan.unchecked.join("; ")}.`),
];
