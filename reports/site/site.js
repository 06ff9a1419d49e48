// Runs on every page: stacks the tables that do not fit, and lets the search work from a file on disk.
(() => {
  const LONG_CELL_LENGTH = 60; // characters
  const PHONE_WIDTH = 600; // pixels, as in styles.css

  function labelCells(table) {
    const headers = [...(table.tHead?.rows[0]?.cells ?? [])].map((cell) => cell.textContent.trim());
    table.setAttribute("role", "table"); // a stacked table is not displayed as one, and would lose its roles
    for (const row of table.rows) {
      row.setAttribute("role", "row");
      for (const cell of row.cells) {
        cell.setAttribute("role", row.parentElement === table.tHead ? "columnheader" : "cell");
        cell.dataset.label = headers[cell.cellIndex] ?? "";
        cell.classList.toggle("long", cell.textContent.length > LONG_CELL_LENGTH);
      }
    }
  }

  function stackWideTables(tables) {
    for (const table of tables) table.classList.remove("wrapping", "stacked");
    for (const layout of innerWidth > PHONE_WIDTH ? ["wrapping", "stacked"] : ["stacked"]) {
      const wide = tables.filter((table) => table.offsetWidth > table.parentElement.clientWidth + 1);
      for (const table of wide) table.classList.add(layout);
    }
  }

  const tables = [...document.querySelectorAll("main table")];
  tables.forEach(labelCells);
  stackWideTables(tables);
  let viewportWidth = innerWidth;
  addEventListener("resize", () => {
    if (innerWidth !== viewportWidth) stackWideTables(tables);
    viewportWidth = innerWidth;
  });

  if (location.protocol === "file:") {
    // Quarto's own readSearchData fetches search.json, which a page on disk cannot do.
    const indexUrl = new URL("search-index.js", document.currentScript.src);
    let index;
    window.readSearchData = () =>
      (index ??= new Promise((resolve, reject) => {
        const onload = () => resolve(new window.Fuse(window.SEARCH_INDEX, kFuseIndexOptions));
        document.head.append(Object.assign(document.createElement("script"), { src: indexUrl, onload, onerror: reject }));
      }));
  }
})();
