project:
  type: website
  output-dir: _docs

website:
  title: thc_nb
  search: true
  sidebar:
    style: docked
    collapse-level: 2
    contents:
      - index.ipynb
      - tutorial.ipynb
      - guides/own_ideas.ipynb
      - section: The seven chapters
        contents:
          - 01_losses.ipynb
          - 02_dataset.ipynb
          - 03_unet.ipynb
          - 04_training.ipynb
          - 05_cross_validation.ipynb
          - 06_verdict.ipynb
          - 07_selection.ipynb
      - section: Studies
        contents:
          - studies/paper.ipynb
          - studies/when_alpha.ipynb
          - studies/planted.ipynb
          - studies/sweeps.ipynb
          - studies/selections.ipynb
          - studies/validations.ipynb
      - section: Guides
        contents:
          - guides/study_file.ipynb
          - guides/input.ipynb
          - guides/statistics.ipynb
          - guides/selection.ipynb
          - guides/prediction.ipynb
          - guides/dashboard.ipynb
          - guides/run_folder.ipynb
          - guides/papermill_and_clusters.ipynb
          - guides/performance.ipynb
          - guides/api.ipynb
          - guides/contributing.ipynb

format:
  html:
    theme: default
    html-math-method: mathml
    toc: true
    css: styles.css
    code-overflow: wrap
    grid:
      body-width: 900px
