// The searchable list of examples on which two methods disagree.
// Its data has `methods`, `answers` and `rows`. A row is [id, user, text, ranks, label, a prediction for each method].
// `ranks` has a number for each method, which is higher for a better prediction.
// A label or a prediction is a position in `answers`, or -1 if the method was not scored on that example.
// Users' texts are only ever set as textContent, so markup in them stays text.
const ROWS_AT_ONCE = 50;
const [USER, RANKS, LABEL, FIRST_PREDICTION] = [1, 3, 4, 5];

for (const list of document.querySelectorAll(".example-list")) {
  const { methods, answers, rows } = JSON.parse(list.querySelector("script").textContent);
  const [first, second, which] = list.querySelectorAll("select");
  const search = list.querySelector("input");
  const items = list.querySelector("ol");
  const more = list.querySelector("button");
  const searched = rows.map((row) => [...row.slice(0, 3), answers[row[LABEL]]].join("\n").toLowerCase());
  const users = new Set(rows.map((row) => row[USER].toLowerCase()));
  let matches = [];

  const element = (tag, text, className = "") => {
    return Object.assign(document.createElement(tag), { textContent: text, className });
  };
  const predictionOf = (row, select) => row[FIRST_PREDICTION + select.selectedIndex];
  const lead = (row) => Math.sign(row[RANKS][first.selectedIndex] - row[RANKS][second.selectedIndex]);
  const answer = (code) => answers[code] || "(none)";

  const showMore = (count) => {
    for (const row of matches.slice(items.children.length, items.children.length + count)) {
      const facts = element("p", "", "small");
      facts.append(element("span", `label: ${answer(row[LABEL])}`, "right"));
      for (const select of [first, second]) {
        const code = predictionOf(row, select);
        const isBetter = lead(row) === (select === first ? 1 : -1);
        facts.append(element("span", `${select.value}: ${answer(code)}${isBetter ? " \u2713" : ""}`, isBetter ? "right" : ""));
      }
      facts.append(element("span", row[USER]));
      if (row[0]) facts.append(element("span", `id: ${row[0]}`));
      const text = element("p", row[2], "text");
      text.dir = "auto";
      items.appendChild(element("li", "")).append(text, facts);
    }
    more.hidden = items.children.length === matches.length;
  };

  const update = () => {
    const query = search.value.toLowerCase().trim();
    const words = query.split(/\s+/);
    const found = (row, number) =>
      users.has(query) ? row[USER].toLowerCase() === query : words.every((word) => searched[number].includes(word));
    const differing = (row) => {
      const [a, b] = [predictionOf(row, first), predictionOf(row, second)];
      const wanted = [true, lead(row) > 0, lead(row) < 0, lead(row) === 0][which.selectedIndex];
      return a !== b && a >= 0 && b >= 0 && wanted;
    };
    matches = rows.filter((row, number) => differing(row) && found(row, number));
    const count = `${matches.length.toLocaleString("en")} example${matches.length === 1 ? "" : "s"}`;
    list.querySelector("[role=status]").textContent = first.value === second.value ? "Choose two methods." : count;
    items.replaceChildren();
    showMore(ROWS_AT_ONCE);
  };

  for (const select of [first, second]) select.append(...methods.map((name) => new Option(name, name)));
  second.selectedIndex = 1;
  list.addEventListener("input", update);
  more.addEventListener("click", () => showMore(ROWS_AT_ONCE));
  window.addEventListener("beforeprint", () => showMore(matches.length));
  window.addEventListener("pageshow", update); // also after Back, when the browser may have restored the controls
  update();
}
