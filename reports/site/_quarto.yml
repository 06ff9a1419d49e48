# `strictness report` copies this directory, adds each run's pages and the manual to the sidebar, and renders it.
project:
  type: website
  resources: [browser.js, site.js, "run-*/responses.js", "**/*.png"]
website:
  title: strictness
  search: {location: sidebar, type: textbox}
  page-navigation: true
  page-footer:
    center: "[Download and cite](/cite.qmd) · MIT licence"
  sidebar:
    style: docked
    contents:
      - text: Summary
        href: index.qmd
execute:
  enabled: false
format:
  html:
    theme: default  # no web fonts
    css: styles.css
    include-after-body:
      text: <script src="/site.js"></script>
    toc: true
    grid: {body-width: 900px}
    code-fold: true
    code-overflow: wrap
    html-math-method: mathml  # needs no script from the web
    html-table-processing: none
