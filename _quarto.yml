project:
  type: website
  output-dir: _docs

website:
  title: thc_nb
  sidebar:
    style: floating
    contents: auto

format:
  html:
    theme: default
    html-math-method: mathml
    toc: true
