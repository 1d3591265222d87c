# The course's environment from conda-forge:
#   micromamba create -f environment.yml && micromamba activate ffn-tutorial
#   make lab PYTHON=python
name: ffn-tutorial
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python >=3.11
  - pytorch >=2.10
  - triton >=3.6
  - numpy >=2.0
  - cloudpickle >=3.0
  - matplotlib-base >=3.8
  - tqdm >=4.66
  - transformers >=4.56
  - jupyterlab >=4.2
  - ipywidgets >=7.7
  - jupytext >=1.16
  - nbclient >=0.10
  - nbval >=0.11
  - pytest >=8.4
  - pytest-xdist >=3.6
  - hypothesis >=6.100
  - hatchling >=1.27
  - pip
