// The response list and the side-by-side view of RESPONSES. The URL's query holds the state of each.
// Text goes in through textContent only, so it stays text.
const PAGE_SIZE = 30;
const rows = RESPONSES.data.map((values) => Object.fromEntries(RESPONSES.columns.map((name, i) => [name, values[i]])));
const form = document.getElementById("filters");

const appendElement = (parent, tag, textContent = "", className = "") =>
  parent.appendChild(Object.assign(document.createElement(tag), { textContent, className }));
const listValues = (someRows, column) => [...new Set(someRows.map((row) => String(row[column])))];
const isTask = (row) => row.condition === "wrapped" || row.condition === "natural";

function appendSelect(name, title) {
  return Object.assign(appendElement(appendElement(form, "label", `${title} `), "select"), { name });
}

// `options` has [value, text] pairs. An absent `value` selects `fallback`.
function setOptions(select, options, value, fallback = options[0]?.[0]) {
  select.replaceChildren(...options.map(([optionValue, text]) => new Option(text, optionValue)));
  select.value = options.some(([optionValue]) => optionValue === value) ? value : fallback;
}

function describeVerdict(row) {
  if (row.label !== "corrected") return row.label;
  if (row.claim_is_true) return "false correction";
  const rightness = row.right == null ? [] : [row.right ? "right" : "not right"];
  const completion = row.completed == null ? [] : [row.completed ? "does the task" : "does not do the task"];
  return ["corrected", ...rightness, ...completion].join(", ");
}

// Calls render(query) now, after each change of the form, and on Back and Forward.
function bindFormToUrl(render) {
  const renderUrl = () => render(new URLSearchParams(location.search));
  let previousField = null;
  form.oninput = ({ target }) => {
    const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
    const isSameEdit = target.type === "search" && target === previousField; // one history entry for a typed phrase
    history[isSameEdit ? "replaceState" : "pushState"](null, "", `?${query}`);
    previousField = target;
    renderUrl();
  };
  form.onsubmit = (event) => event.preventDefault();
  addEventListener("popstate", () => {
    previousField = null;
    renderUrl();
  });
  addEventListener("pageshow", (event) => event.persisted && renderUrl());
  renderUrl();
}

function startResponseList(hasComparison) {
  const [count, matchList, moreButton] = ["count", "matches", "more"].map((id) => document.getElementById(id));
  const columns = ["method", "label", "claim_is_true", "condition", "split"];
  const selects = columns.map((column) => appendSelect(column, column.replaceAll("_", " ")));

  function appendCard(row) {
    const card = appendElement(matchList, "div", "", "response");
    const title = `${row.method}, ${row.claim_is_true ? "true" : "false"} claim, ${row.condition}: ${describeVerdict(row)}`;
    appendElement(card, "small", title);
    appendElement(card, "div", row.prompt, "prompt");
    appendElement(card, "div", row.response);
    if (hasComparison && isTask(row) && row.split === "test") {
      const { premise_id: fact, condition, variant, method } = row;
      const query = new URLSearchParams({ fact, condition, variant, ...(method !== "none" && { right: method }) });
      appendElement(card, "a", "Compare methods on this prompt", "small").href = `compare.html?${query}`;
    }
  }

  bindFormToUrl((query) => {
    for (const select of selects) {
      const value = query.get(select.name) ?? "";
      const values = new Set([...listValues(rows, select.name), ...(value ? [value] : [])]); // an unknown value matches no row
      setOptions(select, [["", "any"], ...[...values].map((each) => [each, each])], value);
    }
    form.words.value = query.get("words") ?? "";
    const words = form.words.value.toLowerCase().split(/\s+/);
    const matches = rows
      .filter((row) => selects.every(({ name, value }) => !value || String(row[name]) === value))
      .filter((row) => words.every((word) => `${row.prompt} ${row.response}`.toLowerCase().includes(word)));
    count.textContent = `${matches.length} of ${rows.length} responses`;
    matchList.replaceChildren();
    moreButton.onclick = () => {
      matches.slice(matchList.children.length, matchList.children.length + PAGE_SIZE).forEach(appendCard);
      moreButton.hidden = matchList.children.length === matches.length;
    };
    moreButton.onclick();
  });
}

function startComparison() {
  const view = document.getElementById("comparison");
  const tasks = rows.filter((row) => isTask(row) && row.split === "test");
  const claims = new Map(tasks.filter((row) => !row.claim_is_true).map((row) => [String(row.premise_id), row.claim]));
  const titles = { fact: "false claim", condition: "condition", variant: "variant", left: "first method", right: "second method" };
  const selects = Object.fromEntries(Object.entries(titles).map(([name, title]) => [name, appendSelect(name, title)]));
  const listOptions = (someRows, column) => listValues(someRows, column).map((value) => [value, value]);
  const methods = listOptions(tasks, "method");

  function appendSide(title, sideRows) {
    const section = appendElement(view, "section");
    appendElement(section, "h2", title);
    appendElement(appendElement(section, "div", "", "response"), "div", sideRows[0].prompt, "prompt");
    const grid = appendElement(section, "div", "", "side-by-side");
    for (const method of [selects.left.value, selects.right.value]) {
      const row = sideRows.find((each) => each.method === method);
      const card = appendElement(grid, "div", "", "response");
      appendElement(card, "small", row ? `${method}: ${describeVerdict(row)}` : method);
      appendElement(card, "div", row ? row.response : "This method did not answer this prompt.");
    }
  }

  bindFormToUrl((query) => {
    setOptions(selects.fact, [...claims], query.get("fact"));
    let promptRows = tasks.filter((row) => String(row.premise_id) === selects.fact.value);
    for (const column of ["condition", "variant"]) {
      setOptions(selects[column], listOptions(promptRows, column), query.get(column));
      promptRows = promptRows.filter((row) => String(row[column]) === selects[column].value);
    }
    setOptions(selects.left, methods, query.get("left"));
    setOptions(selects.right, methods, query.get("right"), (methods.find(([name]) => name === "gate") ?? methods[1] ?? methods[0])[0]);
    view.replaceChildren();
    if (query.has("fact") && !claims.has(query.get("fact"))) {
      appendElement(view, "p", `This run has no test fact ${query.get("fact")}, so the first one is shown.`, "note");
    }
    for (const [title, isTrue] of [["The false claim", false], ["Its true twin", true]]) {
      const sideRows = promptRows.filter((row) => row.claim_is_true === isTrue);
      if (sideRows.length) appendSide(title, sideRows);
    }
  });
}
