name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  nox:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        session: [lint, lowest, nvrtc, oclgrind, pocl, mesa, tests, jax, slurm, package]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # The package session clones this checkout.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - if: matrix.session == 'pocl'
        uses: mamba-org/setup-micromamba@v2
      - if: matrix.session == 'mesa'
        run: |
          sudo apt-get update
          sudo apt-get install --no-install-recommends mesa-opencl-icd
      - if: matrix.session == 'slurm'
        run: |
          sudo apt-get update
          sudo apt-get install --no-install-recommends slurmctld slurmd slurm-client munge
          sudo hostname localhost  # Slurm listens on the address of the host's name.
      - if: matrix.session == 'tests'
        run: python noxfile.py -s pytorch
        env:
          PIP_FIND_LINKS: https://download.pytorch.org/whl/cpu/torch/  # PyPI's build brings CUDA.
      - run: python noxfile.py -s ${{ matrix.session }}

  macos:
    runs-on: macos-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - run: python noxfile.py -s pocl -- tests/suite/test_systems.py tests/suite/test_new.py
      - run: python noxfile.py -s pocl -- -m small tests/devices tests/kernels tests/measure
      - run: .nox/pocl/bin/kernellab run fusion

  windows:
    runs-on: windows-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Register pip's CPU runtime, since the loader ignores an administrator's variables
        run: |
          $runtime = "$PWD\.nox\kernellab\Library\bin\intelocl64.dll"
          reg add HKLM\SOFTWARE\Khronos\OpenCL\Vendors /v $runtime /t REG_DWORD /d 0 /f
      - run: python noxfile.py -s report -- fusion
      - run: python noxfile.py -s tests -- tests/suite/test_systems.py tests/suite/test_new.py
      - run: python noxfile.py -s tests -- -m small tests/devices tests/kernels tests/measure
