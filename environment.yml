# conda-forge picks PyTorch's CUDA build where it finds an NVIDIA driver, and the CPU build elsewhere.
name: strictness
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - quarto=1.9.38
  - pytorch=2.13.0
  - jupyterlab=4.6.4
  - ipykernel=7.4.0
  - papermill=2.7.0
  - numpy=2.4.6
  - pandas=3.0.6
  - scipy=1.17.1
  - statsmodels=0.15.0
  - scikit-learn=1.9.1
  - matplotlib-base=3.11.2
  - seaborn-base=0.13.2
  - ipywidgets=8.1.9
  - pydantic=2.14.1
  - pyyaml=6.0.3
  - typer=0.27.3
  - tqdm=4.70.1
  - psutil=7.2.2
  - filelock=4.2.0
  - pytest=9.1.1
  - hypothesis=6.170.1
  - ruff=0.16.9
  - mypy=2.3.0
  - pip
  - pip:
      - nnsight==0.8.1
      - transformers==5.27.1
      - tokenizers==0.23.3
      - huggingface-hub==2.9.0
      - safetensors==0.8.0
      - accelerate==1.16.0
      - peft==0.22.0
      - openai==3.77.0
