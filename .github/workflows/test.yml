name: test

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    name: ${{ matrix.name }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: Metal, runner: macos-latest, backend: metal }
          - { name: DX12 on WARP, runner: windows-latest, backend: dx12 }
          - { name: lavapipe, runner: ubuntu-latest, backend: vulkan }
    env:
      WGPU_BACKEND: ${{ matrix.backend }}
      KEEL_TEST_NEEDS_GPU: "1"
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - run: rustup update --no-self-update stable
      - uses: actions/setup-python@v5
        with: { python-version: "3.12" }
      - run: tests/run
        env:
          WGPU_DX12_COMPILER: fxc
      - name: Fetch SmolLM2-135M-Instruct
        if: ${{ !cancelled() }}
        run: |
          pip install huggingface_hub
          hf download HuggingFaceTB/SmolLM2-135M-Instruct --local-dir target/models/smollm2 \
            config.json generation_config.json tokenizer.json tokenizer_config.json model.safetensors
      - name: Give llama.cpp's answer, through the server
        if: ${{ !cancelled() }}
        run: tests/run --test end_to_end -- --nocapture real_model
        env:
          KEEL_TEST_MODELS: ${{ github.workspace }}/target/models
          WGPU_DX12_COMPILER: fxc
      - name: The same with DXC, as the archive has it
        if: ${{ !cancelled() && runner.os == 'Windows' }}
        run: |
          scripts/fetch-dxc target/debug
          tests/run --test end_to_end -- --nocapture real_model
        env:
          KEEL_TEST_MODELS: ${{ github.workspace }}/target/models
          WGPU_DX12_COMPILER: dxc
      - name: Test the archive, which chooses its own compiler
        if: ${{ !cancelled() }}
        run: |
          mkdir target/unpacked
          tar -xzf "$(scripts/archive)" -C target/unpacked --strip-components 1
          target/unpacked/keel doctor --thorough --junit target/doctor.xml
      - name: Write a hardware report
        if: ${{ !cancelled() }}
        run: |
          target/unpacked/keel report --output target/report --minutes 40 \
            --shape smollm2-135m:Q4_0 --prefill 64 --decode 8 --depth 256 --runs 1
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: keel-${{ matrix.backend }}
          path: |
            target/keel-*.tar.gz
            target/doctor.xml
            target/report
