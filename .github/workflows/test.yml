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
    timeout-minutes: 120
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
      - name: Use the Windows SDK's DXC
        if: runner.os == 'Windows'
        run: |
          dxc=$(find "/c/Program Files (x86)/Windows Kits/10/bin" -path '*/x64/dxcompiler.dll' | sort -V | tail -n 1)
          echo "DXC=$dxc" >>"$GITHUB_ENV"
          cygpath -w "$(dirname "$dxc")" >>"$GITHUB_PATH"
      - run: tests/run
      - run: scripts/archive
      - run: target/release/keel doctor --thorough --junit target/doctor.xml
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: keel-${{ matrix.backend }}
          path: |
            target/keel-*.tar.gz
            target/doctor.xml
