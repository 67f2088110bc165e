"""The real coding agents, through `keel launch`, each on a task of twenty steps that a scripted model directs."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import scripted
from programs import NOWHERE, environment, serving

STEPS = 20
NOTES = "The ferry leaves at dawn.\n"
PORT = {"port": "Brest"}
ARGUMENTS = {
    "claude": ["-p", "Mend the notes.", "--allowedTools", "Read,Edit,Bash,mcp__harbour__tide"],
    "codex": ["exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", "Mend the notes."],
    "opencode": ["run", "Mend the notes."],
    "qwen": ["--yolo", "Mend the notes."],
}


def task(agent, notes):
    """Reads the notes, asks the MCP server, edits the notes, and then runs commands."""
    edit = {"file_path": notes, "old_string": "dawn", "new_string": "noon"}
    patch = "*** Begin Patch\n*** Update File: notes.txt\n@@\n-The ferry leaves at dawn.\n+The ferry leaves at noon.\n"
    calls, shell, key = {
        "claude": ([("Read", {"file_path": notes}), ("mcp__harbour__tide", PORT), ("Edit", edit)], "Bash", "command"),
        "codex": (
            [
                ("exec_command", {"cmd": "cat notes.txt"}),
                ("mcp__harbour__tide", PORT),
                ("exec_command", {"cmd": f"apply_patch <<'END'\n{patch}*** End Patch\nEND"}),
            ],
            "exec_command",
            "cmd",
        ),
        "opencode": (
            [
                ("read", {"filePath": notes}),
                ("harbour_tide", PORT),
                ("edit", {"filePath": notes, "oldString": "dawn", "newString": "noon"}),
            ],
            "bash",
            "command",
        ),
        "qwen": (
            [
                ("read_file", {"file_path": notes}),
                ("tool_call", {"name": "mcp__harbour__tide", "arguments": PORT}),
                ("edit", edit),
            ],
            "run_shell_command",
            "command",
        ),
    }[agent]
    return calls + [(shell, {key: f"seq {step}01 {step}40"}) for step in range(len(calls), STEPS - 1)]


def configuration(agent, command):
    """The user's own files. They name the MCP server, and another provider and model, which must not be used."""
    server = {"command": command[0], "args": command[1:]}
    if agent == "codex":
        provider = f'[model_providers.other]\nname = "Other"\nbase_url = "{NOWHERE}"\n'
        servers = f"[mcp_servers.harbour]\ncommand = {json.dumps(command[0])}\nargs = {json.dumps(command[1:])}\n"
        return {".codex/config.toml": f'model = "other"\nmodel_provider = "other"\n{provider}{servers}'}
    files = {
        "claude": {
            ".claude/settings.json": {
                "model": "other",
                "env": {"ANTHROPIC_BASE_URL": NOWHERE, "ANTHROPIC_MODEL": "other"},
            },
            "project/.mcp.json": {"mcpServers": {"harbour": server}},
        },
        "opencode": {
            ".config/opencode/opencode.json": {
                "$schema": "https://opencode.ai/config.json",
                "model": "other/other",
                "agent": {"build": {"model": "other/other"}},
                "mcp": {"harbour": {"type": "local", "command": command}},
            }
        },
        "qwen": {
            ".qwen/settings.json": {
                "$version": 4,
                "security": {"auth": {"selectedType": "anthropic", "baseUrl": NOWHERE}},
                "model": {"name": "other"},
                "fastModel": "other",
                "modelProviders": {
                    "openai": [{"id": name, "baseUrl": NOWHERE} for name in ["other", "scripted:latest"]]
                },
                "mcpServers": {"harbour": server},
            }
        },
    }[agent]
    return {name: json.dumps(contents) for name, contents in files.items()}


def launch(agent, program, home, files):
    """Runs the agent in the folder `project` on the model `scripted`, both in `home`. Gives the server's log."""
    if not shutil.which(agent):
        pytest.skip(f"{agent} is not installed")
    for name, text in {**files, "project/notes.txt": NOTES}.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    with serving([program, "serve", home / "scripted"], home) as server:
        # Codex refuses to set itself up in the temporary folder. Claude Code would obey the switch.
        more = {"TMPDIR": str(home / "scripted"), "PWD": str(home / "project"), "CLAUDE_CODE_USE_MANTLE": "1"}
        command = [program, "launch", agent, "--model", "scripted", "--", *ARGUMENTS[agent]]
        settings = environment(home, server.address, **more)
        ran = subprocess.run(
            command, env=settings, cwd=more["PWD"], input="", capture_output=True, text=True, timeout=900
        )
    log = (home / "server.log").read_text()
    assert ran.returncode == 0 and scripted.DONE in ran.stdout, f"{ran.stdout}\n{ran.stderr}\n{log}"
    return log


@pytest.mark.parametrize("agent", ARGUMENTS)
def test_an_agent_does_not_run_a_broken_call_and_goes_on(agent, program, tmp_path):
    shell, arguments = task(agent, "")[-1]
    scripted.write(
        tmp_path / "scripted", [(shell, {key: "touch broken # and" for key in arguments})], [], is_whole=False
    )
    launch(agent, program, tmp_path, {})
    assert not (tmp_path / "project" / "broken").exists()


@pytest.mark.parametrize("agent", ARGUMENTS)
def test_an_agent_completes_a_task_mostly_from_the_cache(agent, program, tmp_path):
    notes, calls = tmp_path / "project" / "notes.txt", tmp_path / "calls"
    files = configuration(agent, [sys.executable, str(Path(__file__).with_name("mcp_server.py")), str(calls)])
    scripted.write(tmp_path / "scripted", task(agent, str(notes)), [NOTES.strip(), "High water is at noon.", "1840"])
    log = launch(agent, program, tmp_path, files)
    assert notes.read_text() == "The ferry leaves at noon.\n" and json.loads(calls.read_text()) == PORT
    assert {name: (tmp_path / name).read_text() for name in files} == files
    assert not re.search(r"method=POST .* status=[45]|left_out", log), log

    counts = [tuple(map(int, found)) for found in re.findall(r"prompt_tokens=(\d+) cached_tokens=(\d+)", log)]
    first = next(at for at, (prompt, _) in enumerate(counts) if prompt > 5000)
    prompts, cached = map(sum, zip(*counts[first + 1 :], strict=True))
    print(f"{agent}: {cached / prompts:.1%} of {prompts} tokens in {len(counts)} requests came from the cache")
    assert len(counts) - first >= STEPS and cached >= 0.9 * prompts, counts
